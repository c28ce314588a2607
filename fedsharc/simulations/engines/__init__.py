"""Engines run the same ServerApp and ClientApp. Each loads Flower or Ray only when it is chosen."""

from importlib import import_module
from pathlib import Path

from fedsharc.shared.progress import Progress
from fedsharc.shared.settings import Settings
from fedsharc.simulations.population import Population


def run_engine(population: Population, settings: Settings, out: Path, progress: Progress) -> None:
    engine = import_module(f"{__name__}.{settings.engine}_engine")
    engine.run(population, settings, out, progress)
