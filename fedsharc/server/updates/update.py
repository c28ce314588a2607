"""The stages of an update. It keeps the earlier features, so it has no vote and no retraining.

Sites train on the classes that they hold, and the coordinator then teaches the model the faded ones again. Training
on all the classes at once would only teach it that the faded ones never occur.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.hardware import Hardware
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.neural.architecture import OwnArchitecture
from fedsharc.models.spec import Model, task_probabilities
from fedsharc.selection.election import shares_from_histograms
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.mixtures import fit_mixtures, undescribed
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey, take_survey
from fedsharc.server.training.trainer import TRAINERS
from fedsharc.server.updates.earlier_run import EarlierRun, read_earlier_run
from fedsharc.server.updates.recall import classes_with, faded_classes, recall, with_recalled
from fedsharc.shared.settings import Settings

_NEW_FEATURES = 3  # the most that a new class adds


def update(federation: Federation, settings: Settings) -> tuple[RunState, Survey, Trained]:
    """The state with every class of the new model, the survey of the rows that are there, and the model."""
    earlier, updater = read_earlier_run(Path(settings.from_run)), TRAINERS[settings.spec.kind].updater
    assert updater
    survey = take_survey(federation, settings, earlier.mixtures.features)
    _check_fit(earlier, survey, settings.from_run)
    state = RunState(federation, survey, settings)
    state = replace(state, mixtures=fit_mixtures(state))
    mixtures, faded = (state.mixtures or undescribed(survey)).completed(), faded_classes(earlier, survey)
    if faded:
        mixtures = federation.own_result(
            Mixtures, partial(recall, earlier, survey, mixtures, faded, settings.training_seed)
        )
    classes, old = classes_with(survey, faded), earlier.model
    new = [name for name in classes if name not in old.classes]
    added = _features_for(new, classes, mixtures, old)
    _tell(federation, earlier, classes, faded, new, added)

    def teach(model: Any, stage: str, targets: Any) -> Any:
        with federation.stage(stage, 0):
            lesson = partial(updater.teach, model, mixtures.select(model.features), settings, targets)
            return federation.own_result(type(model), lesson)

    uncapped = old.shifted(-earlier.cap_offsets)
    model = updater.widen(uncapped, added, state, mixtures if new else None).with_classes(classes)
    if new:
        model = teach(model, "introduce", partial(_introducing, model, uncapped, new))
    start = federation.settled(model.with_classes(survey.classes))
    trained = updater.train(replace(state, features=model.features), start, "train")
    if faded:
        joined = updater.rejoin(model, trained.model)
        targets = partial(_recalling, joined, old, trained.model, list(faded), new)
        trained = replace(trained, model=teach(joined, "recall", targets))
    whole = with_recalled(survey, mixtures, faded) if faded else survey
    return replace(state, survey=whole, mixtures=mixtures), survey, trained


def _check_fit(earlier: EarlierRun, survey: Survey, folder: str) -> None:
    for kind, needed, found in (
        ("columns", earlier.model.features, survey.features),
        ("classes", earlier.model.classes, survey.task_classes),
    ):
        if lacking := [name for name in needed if name not in found]:
            raise InputError(
                f"{folder}: its model has the {kind} {', '.join(lacking)}, which the layout of these rows lacks. "
                "Give rows of the same layout, or train anew without --from."
            )
    for name in set(earlier.model.features) & {*earlier.layout.categorical, *survey.layout.categorical}:
        if earlier.layout.categorical.get(name) != survey.layout.categorical.get(name):
            raise InputError(
                f"{folder}: its layout lists other values of the column {name}, which gives them other codes. "
                "Restore that list, or train anew without --from."
            )
    if earlier.layout.window != survey.layout.window:
        raise InputError(f"{folder}: its rows had another number of packets. Use that --window, or drop --from.")


def _features_for(new: list[str], classes: tuple[str, ...], mixtures: Mixtures, model: Model) -> list[str]:
    """Those that tell the new classes apart best, where the model lacks them."""
    if isinstance(getattr(model, "architecture", None), OwnArchitecture):
        return []  # nothing is known of where its layers read a feature
    shares = shares_from_histograms(mixtures.distribution)[[classes.index(name) for name in new]]
    best = [
        mixtures.features[column]
        for own in shares
        if own.any()
        for column in np.argsort(-own, kind="stable")[:_NEW_FEATURES]
    ]
    return [name for name in dict.fromkeys(best) if name not in model.features]


def _said_by(teacher: Model, student: Model, values: np.ndarray, without: list[str]) -> np.ndarray:
    """The teacher's probabilities over the student's classes, given that a row is none of `without`."""
    known = [*student.classes, *(name for name in teacher.classes if name not in student.classes)]
    said = task_probabilities(teacher, values, student.features, known, Hardware())[:, : len(student.classes)]
    said = (said.astype(np.float64) + 1e-30) * ~np.isin(student.classes, without)
    return said / said.sum(axis=1, keepdims=True)


def _introducing(student: Model, old: Model, new: list[str], values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_new = np.isin(student.classes, new)[labels, None]
    return np.where(is_new, np.eye(len(student.classes))[labels], _said_by(old, student, values, []))


def _recalling(
    student: Model, old: Model, trained: Model, faded: list[str], new: list[str], values: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """The old model says how likely the faded classes are, and the trained one shares out the rest.

    Neither is asked about a class that it never saw: a sample of a new class gets no share of the faded ones, and one
    of a faded class none of the new ones.
    """
    is_faded, is_new = np.isin(student.classes, faded), np.isin(student.classes, new)
    recalled = _said_by(old, student, values, []) * is_faded * ~is_new[labels, None]
    rest = _said_by(trained, student, values, faded)
    if (is_faded | is_new).all():
        return np.where(is_faded[labels, None], recalled, rest)
    rest = np.where(is_faded[labels, None], _said_by(trained, student, values, faded + new), rest)
    return recalled + (1 - recalled.sum(axis=1, keepdims=True)) * rest


def _tell(
    federation: Federation,
    earlier: EarlierRun,
    classes: tuple[str, ...],
    faded: dict[str, int],
    new: list[str],
    added: list[str],
) -> None:
    findings = {
        "New classes": new,
        "Features added for them": added,
        "Few or no rows are left of these classes, so they were kept from the earlier model, and no rows of "
        "the sites' own can check them": list(faded),
        "Dropped, with no rows now and too few before": [name for name in earlier.model.classes if name not in classes],
    }
    for finding, names in findings.items():
        if names:
            federation.notice(f"{finding}: {', '.join(names)}.")
    if faded and earlier.is_sketchy:
        federation.notice("The earlier run's folder has no mixtures, so those classes are kept less well.")
