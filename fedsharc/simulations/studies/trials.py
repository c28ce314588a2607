"""Runs one trial of a study into a folder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import TooFewRowsError
from fedsharc.core.hardware import Hardware, needing_openmp
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.split import Rows
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.folder import read_bundle
from fedsharc.models.spec import Model, task_probabilities
from fedsharc.reports.study_outcomes import Outcome, Tested
from fedsharc.selection.rankers import REPEATABLE
from fedsharc.server.app import Job
from fedsharc.server.federation.federation import Federation
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.run_folder import MODEL, read_summary
from fedsharc.server.stages.survey import take_survey
from fedsharc.shared.results import RoundScores, Summary
from fedsharc.shared.settings import Settings
from fedsharc.simulations.engines import run_engine
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.personal_models import personalise_sites
from fedsharc.simulations.population import Population
from fedsharc.simulations.studies.controls import Trial

with needing_openmp("LightGBM"):
    import lightgbm

OUTCOME = "outcome.json"
_MAX_ROWS = 2000  # of each class, on each side


def run_trial(trial: Trial, population: Population, out: Path, cache: Path | None) -> None:
    """`out` is an empty folder. `cache` keeps the totals that trials on the same sites share."""
    started = time.perf_counter()
    tested = _RUNNERS[trial.kind](trial, population, out, cache)
    summary = read_summary(out) if trial.kind == "federated" else None
    outcome = Outcome(
        classes=population.classes,
        benign=population.layout.benign,
        synthetic=population.origin.synthetic,
        injected=population.origin.injected,
        tested=tested,
        rounds=_first_training(summary) if summary else [],
        personal=summary.personal if summary else [],
        seconds=time.perf_counter() - started,
    )
    (out / OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")


def _first_training(summary: Summary) -> list[RoundScores]:
    """Without the earlier stages' bytes and seconds, which are the same for all methods, or come from the cache."""
    before = summary.stage_starts.get("train", 0)
    earlier = takewhile(lambda stage: stage != "train", summary.bytes_by_stage)
    moved = sum(sum(summary.bytes_by_stage[stage].values()) for stage in earlier)
    return [
        each.replace(seconds=each.seconds - before, bytes_per_site=max((each.bytes_per_site or 0) - moved, 0))
        if each.seconds
        else each
        for each in summary.models[0].rounds
    ]


def _simulate(trial: Trial, population: Population, out: Path, cache: Path | None) -> list[Tested]:
    settings = trial.settings.replace(sites=len(population.sites))
    totals = FolderStore(cache / population.fingerprint()) if cache else None
    complete = partial(personalise_sites, lambda: population, settings, out)
    run_engine(population, Job(settings, population.origin, out, complete=complete, cache=totals, is_resumable=False))
    summary, model = read_summary(out), read_bundle(out / MODEL).model
    train, test = population.pooled("train"), population.pooled("test")
    confusion, cost = _confusion(summary, population.classes), summary.delivered.cost
    if settings.is_private:
        # A study has all the rows at hand, so it need not go by the run's noised scores.
        predicted = task_probabilities(model, test.values, population.columns, population.classes).argmax(axis=1)
        confusion = count_confusion(test.labels, predicted, len(population.classes)).tolist()
    return [
        Tested(
            confusion=confusion,
            membership_auc=membership_auc(model, population.columns, population.classes, train, test),
            rounds_kept=summary.models[0].rounds_kept,
            exchanges=summary.exchanges,
            bytes_sent=summary.bytes_per_site["sent"],
            bytes_received=summary.bytes_per_site["received"],
            feature_count=len(model.features),
            parameters=cost.parameters,
            model_bytes=cost.bytes,
            one_row_ms=cost.one_row_ms,
            training_seconds=summary.seconds["train"],
            roc_auc=summary.scores.roc_auc,
        )
    ]


def _each_site_alone(trial: Trial, population: Population, out: Path, cache: Path | None) -> list[Tested]:
    """Each site runs the pipeline on its own rows, and is scored on the test rows of all."""
    test, classes = population.pooled("test"), population.classes
    settings, tested = trial.settings, []
    for name, split in population.sites.items():
        alone = replace(population, sites={name: replace(split, test=test)})
        held = np.bincount(split.train.labels, minlength=len(classes))
        try:
            with local_federation(alone, settings) as federation:
                summary = run_pipeline(federation, _with_usable_features(federation, settings), alone.origin).summary
            confusion, trained = _confusion(summary, classes), True
        except TooFewRowsError:
            # Too few rows or classes to train on. The best that it can do is to name its commonest class.
            guesses = np.full(len(test), held.argmax())
            confusion, trained = count_confusion(test.labels, guesses, len(classes)).tolist(), False
        tested.append(Tested(site=name, training_rows=held.tolist(), trained=trained, confusion=confusion))
    return tested


def _with_usable_features(federation: Federation, settings: Settings) -> Settings:
    """A column that is constant at one site must not keep that site from training on the others."""
    if not (settings.fixed_features or settings.keep):
        return settings
    useless = take_survey(federation, settings).useless
    fixed, kept = (
        tuple(name for name in names if name not in useless) for names in (settings.fixed_features, settings.keep)
    )
    if settings.fixed_features and not fixed:
        raise TooFewRowsError("None of the fixed features varies.")
    return settings.replace(fixed_features=fixed, keep=kept)


def _pooled_lightgbm(trial: Trial, population: Population, out: Path, cache: Path | None) -> list[Tested]:
    return [Tested(confusion=lightgbm_confusion(population, trial.settings.training_seed).tolist())]


def lightgbm_confusion(population: Population, seed: int) -> np.ndarray:
    """The reference: LightGBM on all the training rows and kept columns, scored on the test rows."""
    splits, classes = population.sites.values(), len(population.classes)
    train, test = population.pooled("train"), population.pooled("test")
    categorical = [place for place, name in enumerate(population.columns) if name in population.layout.categorical]
    options: dict[str, Any] = REPEATABLE | {
        "n_estimators": 200,
        "num_leaves": 63,
        "learning_rate": 0.08,
        "reg_lambda": 1,
    }
    model = lightgbm.LGBMClassifier(random_state=seed, **options)
    model.fit(train.values, train.labels, categorical_feature=categorical)
    kept = np.bincount(train.labels, minlength=classes)
    for_cap = 1 + sum(split.set_aside for split in splits) / np.maximum(kept, 1)
    predicted = model.classes_[
        np.argmax(model.predict_proba(test.values, num_threads=1) * for_cap[model.classes_], axis=1)
    ]
    return count_confusion(test.labels, predicted, classes)


def _confusion(summary: Summary, classes: tuple[str, ...]) -> list[list[int]]:
    """Over all the task's classes."""
    confusion, shown = np.zeros((len(classes),) * 2, int), [classes.index(name) for name in summary.scores.per_class]
    confusion[np.ix_(shown, shown)] = summary.scores.confusion
    return confusion.tolist()


_RUNNERS: dict[str, Callable[[Trial, Population, Path, Path | None], list[Tested]]] = {
    "federated": _simulate,
    "pooled": _simulate,
    "alone": _each_site_alone,
    "lightgbm": _pooled_lightgbm,
}


def membership_auc(
    model: Model, columns: Sequence[str], classes: Sequence[str], train: Rows, test: Rows
) -> float | None:
    """How well the probability of the true class tells training rows from test rows. Chance is 0.5.

    It is that of the worst class, since a rare class's rows are at most risk and would not show in a mean.
    """
    features, rng, found = [columns.index(name) for name in model.features], np.random.default_rng(0), []
    for output, name in enumerate(model.classes):
        inside, outside = (
            rows.values[rng.permutation(np.flatnonzero(rows.labels == classes.index(name)))[:_MAX_ROWS]]
            for rows in (train, test)
        )
        if min(len(inside), len(outside)) >= MIN_ROWS:
            confidence = model.probabilities(np.vstack([inside, outside])[:, features], Hardware())[:, output]
            found.append(roc_auc_score(np.arange(len(confidence)) < len(inside), confidence))
    return float(max(found)) if found else None
