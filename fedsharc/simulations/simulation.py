"""`fedsharc.simulate`: a whole federation on one machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fedsharc.core.errors import InputError
from fedsharc.core.progress import Progress
from fedsharc.data.options import DATAFRAME
from fedsharc.detection.detector import Detector, load_model
from fedsharc.evaluation.scores import Scores
from fedsharc.server import run_folder
from fedsharc.server.run_folder import absolute, plan_run
from fedsharc.shared.results import Summary, made_up
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines import run_engine

Data: TypeAlias = str | PathLike[str] | Sequence[str | PathLike[str]] | pd.DataFrame


@dataclass(frozen=True)
class Run:
    """A finished run: its folder `path`, and `summary`, which has the keys of `summary.json` as attributes.

    >>> run.summary.features.final
    """

    path: Path
    summary: Summary

    @property
    def scores(self) -> Scores:
        """Of the delivered model, on the test rows. `confusion` is [true class, predicted class].

        >>> run.scores.macro_f1, run.scores.per_class["Benign"].recall
        """
        return self.summary.scores

    @property
    def model(self) -> Detector:
        """The delivered model, read anew each time. Raises InputError if its folder was moved or changed.

        >>> run.model.predict(frame)
        """
        return load_model(self.path / run_folder.MODEL)

    @property
    def report(self) -> Path:
        """Where `report.html` is.

        >>> page = run.report.read_text(encoding="utf-8")
        """
        return self.path / run_folder.REPORT

    def __repr__(self) -> str:
        caveat = made_up(self.summary.data.origin.synthetic, self.summary.data.origin.injected)
        return f"Run({str(self.path)!r}, macro_f1={self.scores.macro_f1:.4f}{',' * bool(caveat)}{caveat})"


def simulate(
    data: Data | None = None,
    *,
    test: Data | None = None,
    out: str | PathLike[str] | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Deal the rows to simulated sites, run the six stages, and write a run folder.

    `data` and `test` are tables, captures, folders of either, or a DataFrame [rows, features and a label column].
    Without `data`, the traffic is synthetic. `out` must be new or empty, and defaults to `runs/DATE-TIME`. With
    `resume`, it holds an unfinished run to continue. Other keywords are settings, and outrank the TOML file `config`.

    Raises InputError for wrong input or settings, and RunError if the run fails.

    >>> run = fedsharc.simulate(frame, sites=3, model="tree", out="run")
    """
    sources = {"data": data, "test": test}
    paths = {name: _paths(name, source) for name, source in sources.items() if source is not None}
    resolved, folder = plan_run(settings | paths, config, out, resume)
    if resume and (resolved.control_variates or resolved.is_private) and resolved.engine != "local":
        raise InputError(
            f"{folder}: its sites' control variates or ledgers ended with their processes. Start a new run."
        )
    frames = {name: source for name, source in sources.items() if isinstance(source, pd.DataFrame)}
    progress = progress or Progress()
    progress.begin("read", 1)
    assignment = assign(resolved, **frames, progress=progress)
    for note in assignment.origin.notes:
        progress.note(note)
    # Imported here, under the bar, because PyTorch and Flower take seconds to load.
    from fedsharc.simulations.jobs import plan_job
    from fedsharc.simulations.population import populate

    job = plan_job(assignment, absolute(resolved), folder, progress, resume)
    population = None if resolved.engine == "deployment" else populate(assignment, job.settings)
    progress.end()
    if population:
        run_engine(population, job)
    else:
        from fedsharc.simulations.engines.rehearsal import rehearse

        rehearse(assignment, job)
    return Run(folder, run_folder.read_summary(folder))


def _paths(name: str, source: Data) -> list[str]:
    if isinstance(source, pd.DataFrame):
        return [DATAFRAME]
    paths = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    # An empty glob must not pass for "no data", which would mean synthetic traffic.
    if not paths or not all(isinstance(path, str | PathLike) and str(path) for path in paths):
        raise InputError(f"{name}: names no file. Give a path, a list of paths or a pandas DataFrame.")
    return [str(path) for path in paths]
