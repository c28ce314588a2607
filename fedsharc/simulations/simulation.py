"""`fedsharc.simulate`: a whole federation on one machine."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.garbage import collected_rarely
from fedsharc.core.progress import OnRound, Progress
from fedsharc.server.own_parts import load_own_parts
from fedsharc.server.run_folder import absolute, plan_run
from fedsharc.shared.own_parts import with_names
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines import run_engine
from fedsharc.simulations.finished_run import Run, load_run
from fedsharc.simulations.given_rows import Data, given_rows
from fedsharc.strategies import load_strategy


@collected_rarely()
def simulate(
    data: Data | None = None,
    *,
    test: Data | None = None,
    out: str | PathLike[str] | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    on_round: OnRound | None = None,
    **settings: Any,
) -> Run:
    """Deal the rows to simulated sites, run the six stages, and write a run folder.

    `data` and `test` are tables, captures, folders of either, or a DataFrame [rows, features and a label column].
    A list or a dict of DataFrames makes each a site. Without `data`, the traffic is synthetic.

    `out` must be new or empty, and defaults to `runs/DATE-TIME`. With `resume`, it holds an unfinished run to continue.

    `on_round` is called after each round with a dict: its `stage`, and its line of `rounds.csv`.

    Other keywords are settings, and outrank the TOML file `config`. `model`, `selector` and `strategy` may be objects,
    and `partition` a partitioner of Flower Datasets.

    Raises InputError for wrong input or settings, and RunError if the run fails.

    >>> run = fedsharc.simulate(frame, sites=3, model="tree", out="run")
    """
    chosen, frames = given_rows(data, test, with_names(settings))
    resolved, folder = plan_run(chosen, config, out, resume)
    if on_round and resolved.engine == "flwr":
        raise InputError("on_round: the flwr engine trains in another process. Use the local or the ray engine.")
    progress = progress or Progress()
    progress.begin("read", 1)
    load_own_parts(resolved := absolute(resolved))
    if resume and _lost_site_state(resolved):
        raise InputError(f"{folder}: what its sites kept between rounds ended with their processes. Start a new run.")
    assignment = assign(resolved, **frames, progress=progress)
    for note in assignment.origin.notes:
        progress.note(note)
    # Imported here, under the bar, because PyTorch and Flower take seconds to load.
    from fedsharc.simulations.jobs import plan_job
    from fedsharc.simulations.population import populate

    job = replace(plan_job(assignment, resolved, folder, progress, resume), on_round=on_round)
    population = None if resolved.engine == "deployment" else populate(assignment, job.settings)
    progress.end()
    if population:
        run_engine(population, job)
    else:
        from fedsharc.simulations.engines.rehearsal import rehearse

        rehearse(assignment, job)
    return load_run(folder)


def _lost_site_state(settings: Settings) -> bool:
    """Sites that can see the run folder keep it in the checkpoint."""
    has_state = settings.control_variates or settings.is_private or load_strategy(settings.strategy).local
    return bool(has_state and (settings.ray_address or settings.engine == "deployment"))
