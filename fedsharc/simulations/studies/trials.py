"""Runs one trial of a study into a folder."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
from joblib import cpu_count

from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.reuse import TotalsCache
from fedsharc.server.run_folder import read_summary
from fedsharc.shared.data.rows import Rows
from fedsharc.shared.errors import InputError
from fedsharc.shared.metrics import count_confusion
from fedsharc.shared.outcomes import Outcome, Tested
from fedsharc.shared.progress import Progress
from fedsharc.shared.results import Summary
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.engines import run_engine
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.jobs import plan_job
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.plan import Trial

OUTCOME = "outcome.json"


def run_trial(trial: Trial, assignment: Assignment, out: Path, cache: Path | None) -> None:
    """`out` is an empty folder. `cache` keeps the totals that trials on the same sites share."""
    started, dataset = time.perf_counter(), assignment.dataset
    outcome = Outcome(
        classes=dataset.classes,
        benign=dataset.layout.benign,
        synthetic=assignment.origin.synthetic,
        tested=_RUNNERS[trial.kind](trial, assignment, out, cache),
        seconds=time.perf_counter() - started,
    )
    (out / OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")


def _simulate(trial: Trial, assignment: Assignment, out: Path, cache: Path | None) -> list[Tested]:
    population, job = plan_job(assignment, trial.settings, out, Progress())
    run_engine(population, replace(job, cache=TotalsCache(cache / population.fingerprint()) if cache else None))
    summary = read_summary(out)
    return [
        Tested(
            confusion=_confusion(summary, population.classes),
            exchanges=summary.exchanges,
            bytes_sent=summary.bytes_per_site["sent"],
            bytes_received=summary.bytes_per_site["received"],
        )
    ]


def _each_site_alone(trial: Trial, assignment: Assignment, out: Path, cache: Path | None) -> list[Tested]:
    """Each site runs the pipeline on its own rows, and is scored on the test rows of all."""
    population = populate(assignment, trial.settings)
    test, classes = Rows.join([split.test for split in population.sites.values()]), population.classes
    settings, tested = trial.settings, []
    for name, split in population.sites.items():
        alone = replace(population, sites={name: replace(split, test=test)})
        held = np.bincount(split.train.labels, minlength=len(classes))
        try:
            with local_federation(alone, settings) as federation:
                summary, _ = run_pipeline(federation, settings, alone.origin)
            confusion, trained = _confusion(summary, classes), True
        except InputError:
            # Too few rows or classes to train on. The best that it can do is to name its commonest class.
            guesses = np.full(len(test), held.argmax())
            confusion, trained = count_confusion(test.labels, guesses, len(classes)).tolist(), False
        tested.append(Tested(site=name, training_rows=held.tolist(), trained=trained, confusion=confusion))
    return tested


def _pooled_lightgbm(trial: Trial, assignment: Assignment, out: Path, cache: Path | None) -> list[Tested]:
    return [Tested(confusion=lightgbm_confusion(assignment, trial.settings.training_seed).tolist())]


def lightgbm_confusion(assignment: Assignment, seed: int) -> np.ndarray:
    """The reference: LightGBM on all the training rows and kept columns, scored on the test rows."""
    train, test = (assignment.dataset.rows.take(assignment.parts == part) for part in (0, 2))
    model = lightgbm.LGBMClassifier(
        n_estimators=200,
        num_leaves=63,
        learning_rate=0.08,
        reg_lambda=1,
        random_state=seed,
        deterministic=True,
        force_col_wise=True,
        n_jobs=cpu_count(),
        verbosity=-1,
    ).fit(train.values, train.labels)
    predicted = model.classes_[np.argmax(model.predict_proba(test.values), axis=1)]
    return count_confusion(test.labels, predicted, len(assignment.dataset.classes))


def _confusion(summary: Summary, classes: tuple[str, ...]) -> list[list[int]]:
    """Over all the task's classes."""
    confusion, shown = np.zeros((len(classes),) * 2, int), [classes.index(name) for name in summary.scores.per_class]
    confusion[np.ix_(shown, shown)] = summary.scores.confusion
    return confusion.tolist()


_RUNNERS: dict[str, Callable[[Trial, Assignment, Path, Path | None], list[Tested]]] = {
    "federated": _simulate,
    "pooled": _simulate,
    "alone": _each_site_alone,
    "lightgbm": _pooled_lightgbm,
}
