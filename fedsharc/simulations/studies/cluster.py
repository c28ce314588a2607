"""Spreads a study's trials over a Ray cluster. Rows go out and files come back, so it needs no shared disk."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedsharc.core import own_code
from fedsharc.core.errors import InputError, RunError
from fedsharc.shared.own_parts import own_parts
from fedsharc.simulations.engines.ray_engine import connect, site_resources
from fedsharc.simulations.population import Population, populate
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.inputs import Inputs
from fedsharc.simulations.studies.trials import run_trial

TrialFiles = dict[str, bytes]


def run_on_cluster(
    to_do: Mapping[Path, Trial], inputs: Inputs, cache: Path, address: str
) -> Iterator[tuple[Path, TrialFiles | str]]:
    """Each trial's files, or why it failed, as the trials finish."""
    with connect(address) as ray:
        task, waiting, running = ray.remote(_run_remotely), list(to_do.items()), dict[Any, Path]()
        cluster = ray.cluster_resources()
        while waiting or running:
            # Only as many as can run, because each carries its own copy of the rows.
            while waiting and len(running) < cluster["CPU"]:
                folder, trial = waiting.pop(0)
                remote = task.options(**site_resources(trial.settings, cluster))
                try:
                    rows = populate(inputs.assign(trial.settings), trial.settings)
                    objects = own_code.adopted(own_parts(trial.settings).values())
                    running[remote.remote(trial, rows, objects, inputs.cache(cache, trial.settings))] = folder
                except InputError as error:
                    yield folder, str(error)
            for done in ray.wait(list(running))[0] if running else ():
                try:
                    result = ray.get(done)
                except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
                    result = "its Ray worker died, perhaps for lack of memory."
                yield running.pop(done), result


def _run_remotely(trial: Trial, population: Population, objects: dict[str, Any], cache: Path) -> TrialFiles | str:
    # The trial may use the CPUs that it claimed, not all that the machine has.
    os.environ["LOKY_MAX_CPU_COUNT"] = str(trial.settings.threads)
    own_code.take_over(objects)
    with TemporaryDirectory() as scratch:
        try:
            run_trial(trial, population, Path(scratch), cache if cache.parent.exists() else None)
        except (InputError, RunError) as error:
            return str(error)
        files = filter(Path.is_file, Path(scratch).rglob("*"))
        return {file.relative_to(scratch).as_posix(): file.read_bytes() for file in files}
