"""`fedsharc study`: runs the trials that are not done yet, then writes the tables and the report."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from fedsharc.core.atomic import writing
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.progress import Progress
from fedsharc.core.version import __version__
from fedsharc.data.writers import write_csv
from fedsharc.reports.pages import render_study_report
from fedsharc.reports.study_outcomes import ModelChoice, Outcome
from fedsharc.reports.study_tables import latex_table
from fedsharc.server.run_folder import MODEL, SETTINGS, check_unused
from fedsharc.shared.inputs import files_of
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.pooled.training import check_libraries
from fedsharc.simulations.population import populate
from fedsharc.simulations.site_files import write_partition
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.model_selection import candidates_of, choose
from fedsharc.simulations.studies.plan import plan_study
from fedsharc.simulations.studies.strategy_files import fingerprint_strategy
from fedsharc.simulations.studies.tables import results_table, unseen_table
from fedsharc.simulations.studies.trials import OUTCOME, run_trial
from fedsharc.strategies import strategy_of

_MARKER = ".fedsharc-study"


@dataclass(frozen=True)
class StudyResults:
    results: pd.DataFrame
    failures: list[str]
    skipped: int  # trials that an earlier call had finished
    choice: ModelChoice | None


def run_study(file: Path, changes: Mapping[str, Any], out: Path, progress: Progress, ray: str = "") -> StudyResults:
    """`ray` is a cluster's address, or "local"; empty runs the trials here, one after another."""
    study = plan_study(file, changes)
    fingerprint = cache(fingerprint_strategy)
    for trial in study.trials:
        fingerprint(trial.settings.strategy)
        strategy_of(trial.settings)
        check_libraries(trial.settings)
    choice = None
    if study.choosing:
        candidates = candidates_of(study, file)
        for trial in candidates.values():
            files_of(trial.settings.data + trial.settings.test, trial.settings.data_options)
        _claim(out)
        choice = choose(candidates, study.choosing, out / "cache", fingerprint, progress)
        point = candidates[choice.best].point | choice.tuned
        study = plan_study(file, changes, only=(choice.best + ", tuned" * bool(choice.tuned), point))
    trials = {trial.key: trial for trial in study.trials}
    folders = _name_folders(list(trials.values()), fingerprint)
    _claim(out)
    to_do = {out / folders[key]: trial for key, trial in trials.items() if not (out / folders[key]).exists()}

    failures = []
    progress.begin("runs", len(to_do))
    for folder, error in _run_on_ray(to_do, out, ray) if ray and to_do else _run_here(to_do, out):
        trial = to_do[folder]
        if error:
            failures.append(
                f"{', '.join(filter(None, (trial.method, trial.skew)))}, seed {trial.settings.seed}: {error}"
            )
        else:
            _partial(folder).rename(folder)
        progress.advance(1)
    progress.end()

    outcomes = {
        key: Outcome.model_validate_json((out / folder / OUTCOME).read_bytes())
        for key, folder in folders.items()
        if (out / folder).exists()
    }
    if not outcomes:
        raise InputError(f"{file}: no run could finish. {failures[0]}")
    results, unseen = results_table(study, outcomes, folders), unseen_table(study, outcomes)
    write_csv(results, out / "results.csv")
    write_csv(unseen, out / "unseen.csv")
    (out / "table.tex").write_text(latex_table(results), encoding="utf-8")
    if choice and study.trials[0].key in outcomes:
        _deliver(choice, out / folders[study.trials[0].key], out)
    page = render_study_report(study.title, results, unseen, failures, choice)
    (out / "report.html").write_text(page, encoding="utf-8")
    return StudyResults(results, failures, len(trials) - len(to_do), choice)


def _deliver(choice: ModelChoice, run: Path, out: Path) -> None:
    """Copies from the first seed's run, which keeps its own."""
    (out / "choice.json").write_text(choice.model_dump_json(indent=1) + "\n", encoding="utf-8")
    shutil.copytree(run / MODEL, out / MODEL, dirs_exist_ok=True)
    shutil.copy(run / SETTINGS, out)


def _claim(out: Path) -> None:
    """A study continues in a study's folder, and touches no other."""
    if not (out / _MARKER).exists():
        check_unused(out)
    with writing(out):
        (out / "runs").mkdir(parents=True, exist_ok=True)
        (out / _MARKER).touch()


def _name_folders(trials: Sequence[Trial], fingerprint: Callable[[str], str]) -> dict[str, str]:
    """A folder's name covers the files' contents and the version, so a stale result is never taken as done."""
    digests = {}
    for paths, settings in {trial.settings.data + trial.settings.test: trial.settings for trial in trials}.items():
        digest = hashlib.sha256(__version__.encode())
        for path in files_of(paths, settings.data_options):
            with path.open("rb") as contents:
                digest.update(hashlib.file_digest(contents, "sha256").digest())
        digests[paths] = digest.hexdigest()

    def name(trial: Trial) -> str:
        inputs = digests[trial.settings.data + trial.settings.test] + fingerprint(trial.settings.strategy)
        return f"runs/{trial.kind}-{trial.key}-{hashlib.sha256(inputs.encode()).hexdigest()[:6]}"

    return {trial.key: name(trial) for trial in trials}


def _partial(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def _start(folder: Path) -> Path:
    """An empty folder for an unfinished trial, in place of what an interruption left."""
    shutil.rmtree(_partial(folder), ignore_errors=True)
    _partial(folder).mkdir()
    return _partial(folder)


def _run_here(to_do: Mapping[Path, Trial], out: Path) -> Iterator[tuple[Path, str | None]]:
    for folder, trial in to_do.items():
        try:
            assignment = assign(trial.settings)
            run_trial(trial, populate(assignment, trial.settings), _start(folder), out / "cache")
            write_partition(assignment, _partial(folder))
            yield folder, None
        except (InputError, RunError) as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            yield folder, str(error)


def _run_on_ray(to_do: Mapping[Path, Trial], out: Path, address: str) -> Iterator[tuple[Path, str | None]]:
    from fedsharc.simulations.studies.cluster import run_on_cluster

    for folder, result in run_on_cluster(to_do, out.resolve() / "cache", address):
        if isinstance(result, str):
            yield folder, result
            continue
        partial = _start(folder)
        for name, contents in result.items():
            (partial / name).parent.mkdir(exist_ok=True)
            (partial / name).write_bytes(contents)
        write_partition(assign(to_do[folder].settings), partial)
        yield folder, None
