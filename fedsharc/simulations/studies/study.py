"""`fedsharc study`: runs the trials that are not done yet, then writes the tables and the report."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError, RunError, writing
from fedsharc.core.progress import Progress
from fedsharc.reports.study_outcomes import METRICS, ModelChoice, Outcome
from fedsharc.server.configuration import SETTINGS
from fedsharc.server.own_parts import load_own_parts
from fedsharc.server.run_folder import MODEL, check_unused
from fedsharc.shared.own_parts import with_names
from fedsharc.simulations.given_rows import Data, given_rows
from fedsharc.simulations.pooled.training import check_libraries
from fedsharc.simulations.population import populate
from fedsharc.simulations.site_files import write_partition
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.inputs import Inputs
from fedsharc.simulations.studies.model_selection import candidates_of, choose
from fedsharc.simulations.studies.plan import Plan, file_of, plan_study
from fedsharc.simulations.studies.results import Study, write_results
from fedsharc.simulations.studies.tables import personal_table, results_table, rounds_table, unseen_table
from fedsharc.simulations.studies.trials import OUTCOME, run_trial

_MARKER = ".fedsharc-study"


def study(
    plan: str | PathLike[str] | Mapping[str, Any],
    data: Data | None = None,
    *,
    test: Data | None = None,
    out: str | PathLike[str] | None = None,
    ray: str = "",
    progress: Progress | None = None,
    **settings: Any,
) -> Study:
    """Run a grid of simulations and their controls, and write their tables, figures and report.

    `plan` is a study's TOML file, or a dict with the same keys, whose models, selectors and strategies may be objects.
    `data`, `test` and the settings are as for `simulate`. `out` is a new folder, by default `runs/DATE-TIME`, or a
    study's folder, whose finished runs are kept. `ray` is a cluster's address, or "local".

    Raises InputError for a wrong plan, or if no run could finish.

    >>> plan = {"seeds": [0, 1], "controls": [], "grid": {"leaves": [4, 16]}}
    >>> found = fedsharc.study(plan, frame, model="tree", selector="none", top_k=0)
    """
    if "on_round" in settings:
        raise InputError("on_round: a study has no callbacks. Its `rounds` table has the same figures.")
    source = plan if isinstance(plan, Mapping) else Path(plan)
    if isinstance(source, Mapping) and isinstance(own := source.get("settings"), Mapping):
        data, test = (own.get(name) if given is None else given for name, given in {"data": data, "test": test}.items())
        source = {**source, "settings": {name: value for name, value in own.items() if name not in ("data", "test")}}
    changes, frames = given_rows(data, test, with_names(settings))
    out, progress = Path(out or f"runs/{datetime.now():%Y-%m-%d-%H%M%S}"), progress or Progress()
    planned, inputs, choice = plan_study(source, changes), Inputs(frames), None
    for trial in planned.trials:
        inputs.code(trial.settings)
        load_own_parts(trial.settings, afresh=False)
        check_libraries(trial.settings)
        inputs.rows(trial.settings)
    _check_metrics(planned, inputs)
    candidates = candidates_of(planned, file_of(source)) if planned.choosing else {}
    _claim(out)
    if planned.choosing:
        choice = choose(candidates, planned.choosing, out / "cache", inputs, progress)
        point = candidates[choice.best].point | choice.tuned
        planned = plan_study(source, changes, only=(choice.best + ", tuned" * bool(choice.tuned), point))
    trials = {trial.key: trial for trial in planned.trials}
    folders = {key: _name_folder(trial, inputs) for key, trial in trials.items()}
    to_do = {out / folders[key]: trial for key, trial in trials.items() if not (out / folders[key]).exists()}
    failures = _run(to_do, inputs, out / "cache", ray, progress)

    outcomes = {
        key: Outcome.model_validate_json((out / folder / OUTCOME).read_bytes())
        for key, folder in folders.items()
        if (out / folder).exists()
    }
    if not outcomes:
        raise InputError(f"{file_of(source)}: no run could finish. {failures[0]}")
    if choice and planned.trials[0].key in outcomes:
        _deliver(choice, out / folders[planned.trials[0].key], out)
    rounds, personal, unseen = (table(planned, outcomes) for table in (rounds_table, personal_table, unseen_table))
    results = results_table(planned, outcomes, folders)
    write_results(
        found := Study(out, results, rounds, personal, unseen, failures, len(trials) - len(to_do), choice), planned
    )
    return found


def _check_metrics(plan: Plan, inputs: Inputs) -> None:
    """Those that name a class, which takes the rows."""
    named = {name: name.partition("_")[2] for name in plan.metrics if name not in METRICS}
    classes = inputs.assign(first := plan.trials[0].settings).dataset.layout.classes(first.task) if named else ()
    if unknown := [name for name, label in named.items() if label not in classes]:
        raise InputError(f"metrics: {unknown[0]} names none of the classes {', '.join(classes)}. Correct it.")


def _run(to_do: Mapping[Path, Trial], inputs: Inputs, cache: Path, ray: str, progress: Progress) -> list[str]:
    """Returns why trials failed."""
    failures = []
    progress.begin("runs", len(to_do))
    for folder, error in _run_on_ray(to_do, inputs, cache, ray) if ray and to_do else _run_here(to_do, inputs, cache):
        trial = to_do[folder]
        if error:
            failures.append(
                f"{', '.join(filter(None, (trial.method, trial.skew)))}, seed {trial.settings.seed}: {error}"
            )
        else:
            _partial(folder).rename(folder)
        progress.advance(1)
    progress.end()
    return failures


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
        for name in ("runs", "cache"):
            (out / name).mkdir(parents=True, exist_ok=True)
        (out / _MARKER).touch()


def _name_folder(trial: Trial, inputs: Inputs) -> str:
    """It covers the files' contents and the version, so a stale result is never taken as done."""
    digest = hashlib.sha256((inputs.rows(trial.settings) + inputs.code(trial.settings)).encode())
    return f"runs/{trial.kind}-{trial.key}-{digest.hexdigest()[:6]}"


def _partial(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


def _start(folder: Path) -> Path:
    """An empty folder for an unfinished trial, in place of what an interruption left."""
    shutil.rmtree(_partial(folder), ignore_errors=True)
    _partial(folder).mkdir()
    return _partial(folder)


def _run_here(to_do: Mapping[Path, Trial], inputs: Inputs, cache: Path) -> Iterator[tuple[Path, str | None]]:
    for folder, trial in to_do.items():
        try:
            assignment = inputs.assign(trial.settings)
            run_trial(trial, populate(assignment, trial.settings), _start(folder), inputs.cache(cache, trial.settings))
            write_partition(assignment, _partial(folder))
            yield folder, None
        except (InputError, RunError) as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            yield folder, str(error)


def _run_on_ray(
    to_do: Mapping[Path, Trial], inputs: Inputs, cache: Path, address: str
) -> Iterator[tuple[Path, str | None]]:
    from fedsharc.simulations.studies.cluster import run_on_cluster

    for folder, result in run_on_cluster(to_do, inputs, cache.resolve(), address):
        if isinstance(result, str):
            yield folder, result
            continue
        partial = _start(folder)
        for name, contents in result.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(contents)
        write_partition(inputs.assign(to_do[folder].settings), partial)
        yield folder, None
