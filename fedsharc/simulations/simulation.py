"""`fedsharc.simulate`: a whole federation on one machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from fedsharc.client.detection.detector import Detector, load_model
from fedsharc.server import run_folder
from fedsharc.shared.errors import InputError
from fedsharc.shared.progress import Progress
from fedsharc.shared.results import Scores, Summary
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines import run_engine
from fedsharc.simulations.inputs import DATAFRAME

Data: TypeAlias = str | PathLike[str] | Sequence[str | PathLike[str]] | pd.DataFrame


@dataclass(frozen=True)
class Run:
    """A finished run and its folder."""

    path: Path
    summary: Summary

    @property
    def scores(self) -> Scores:
        """Of the delivered model, on the test rows."""
        return self.summary.scores

    @property
    def model(self) -> Detector:
        return load_model(self.path / run_folder.MODEL)

    @property
    def report(self) -> Path:
        return self.path / run_folder.REPORT

    def __repr__(self) -> str:
        synthetic = ", on synthetic traffic" * self.summary.data.origin.synthetic
        return f"Run({str(self.path)!r}, macro_f1={self.scores.macro_f1:.4f}{synthetic})"


def simulate(
    data: Data | None = None,
    *,
    test: Data | None = None,
    out: str | PathLike[str] | None = None,
    config: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Deal the rows to simulated sites, run the six stages, and write a run folder.

    `data` and `test` are files, folders or a DataFrame; without `data`, the traffic is synthetic. `out` must
    be new or empty, and defaults to `runs/<date and time>`. Other keywords are settings, and outrank the
    TOML file `config`. Raises InputError for wrong input or settings, and RunError if the run fails.
    """
    sources = {"data": data, "test": test}
    paths = {name: _paths(name, source) for name, source in sources.items() if source is not None}
    resolved = resolve_settings(settings | paths, config)
    folder = Path(out or f"runs/{datetime.now():%Y-%m-%d-%H%M%S}")
    run_folder.check_unused(folder)
    frames = {name: source for name, source in sources.items() if isinstance(source, pd.DataFrame)}
    progress = progress or Progress()
    progress.begin("read", 1)
    assignment = assign(resolved, **frames, progress=progress)
    for note in assignment.origin.notes:
        progress.note(note)
    # Absolute, so that the saved settings work from any folder.
    absolute: dict[str, Any] = {
        name: tuple(str(Path(path).resolve()) for path in getattr(resolved, name))
        for name in sources.keys() - frames.keys()
    }
    absolute |= {name: str(path.resolve()) for name, path in resolved.own_files.items()}
    # Imported here, under the bar, because PyTorch and Flower take seconds to load.
    from fedsharc.simulations.jobs import plan_job
    from fedsharc.simulations.population import populate

    job = plan_job(assignment, resolved.replace(**absolute), folder, progress)
    population = populate(assignment, job.settings)
    progress.end()
    run_engine(population, job)
    return Run(folder, run_folder.read_summary(folder))


def _paths(name: str, source: Data) -> list[str]:
    if isinstance(source, pd.DataFrame):
        return [DATAFRAME]
    paths = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    # An empty glob must not pass for "no data", which would mean synthetic traffic.
    if not paths or not all(isinstance(path, str | PathLike) and str(path) for path in paths):
        raise InputError(f"{name}: names no file. Give a path, a list of paths or a pandas DataFrame.")
    return [str(path) for path in paths]
