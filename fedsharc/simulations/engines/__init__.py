"""Engines run the same ServerApp and ClientApp. Each loads Flower or Ray only when it is chosen."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from fedsharc.simulations.population import Population

if TYPE_CHECKING:
    from fedsharc.server.app import Job


def run_engine(population: Population, job: "Job") -> None:
    from fedsharc.simulations.pooled.training import library_trainer

    job = replace(job, train=library_trainer(population, job.settings))
    import_module(f"{__name__}.{job.settings.engine}_engine").run(population, job)
