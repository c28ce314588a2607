"""Fits the class mixtures by EM: the sites take the E step, and the coordinator the M step."""

from dataclasses import replace

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.mixtures import Mixture, Mixtures, can_fit, first_guess, maximise
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.messages.survey import MixtureStep
from fedsharc.shared.settings import Settings

_EM_STEPS, _UPDATE_STEPS = 10, 3
_MAX_COMPONENTS = 32
_MAX_ROWS = 20_000  # of a class, chosen by hash; more would not change its mixture


def fit_mixtures(state: RunState) -> Mixtures | None:
    """None if the sites' policies leave too few rows of every class."""
    federation, survey, settings = state.federation, state.survey, state.settings
    mixtures = undescribed(survey).replace(by_class=_fit_large_classes(federation, survey, settings))
    # Nobody knows who holds a small class, so one site's refusal stands for all of them.
    if not any("mixtures" in info.refuses for info in survey.site_infos):
        mixtures = mixtures.completed()
    if not any(mixtures.by_class):
        federation.notice("There are no mixtures, and so no synthetic samples. Non-IID sites will train poorly.")
        return None
    return federation.settled(mixtures)


def undescribed(survey: Survey) -> Mixtures:
    """The histograms alone."""
    return Mixtures(features=survey.features, distribution=survey.distribution, by_class=(None,) * len(survey.classes))


def em_steps(settings: Settings) -> int:
    return settings.needs_mixtures * (_UPDATE_STEPS if settings.from_run else _EM_STEPS)


def _fit_large_classes(federation: Federation, survey: Survey, settings: Settings) -> tuple[Mixture | None, ...]:
    rng, labels = np.random.default_rng(settings.training_seed), range(len(survey.classes))
    question = MixtureStep(
        classes=survey.classes,
        features=survey.features,
        encoding=RankEncoding.fit(survey.distribution),
        by_class=tuple(
            _as_sent(first_guess(survey.distribution, label, _MAX_COMPONENTS, rng))
            if can_fit(rows, len(survey.features))
            else None
            for label, rows in enumerate(survey.class_rows)
        ),
        sample_rates=np.minimum(_MAX_ROWS / survey.class_rows, 1).tolist(),
    )
    with federation.stage("mixtures", steps := em_steps(settings)):
        for _ in range(steps):
            if any(question.by_class):
                totals = federation.total(question := federation.settled(question))
                question = question.replace(by_class=tuple(_maximised(totals, label) for label in labels))
    return question.by_class


def _maximised(totals: Arrays, label: int) -> Mixture | None:
    rows, first, triangle = (totals[f"{name} {label}"] for name in ("rows", "first", "second"))
    if not can_fit(rows.sum().round(), features := first.shape[1]):
        return None
    second, (above, beside) = np.empty((len(rows), features, features)), np.triu_indices(features)
    second[:, above, beside] = second[:, beside, above] = triangle
    return _as_sent(maximise(rows, first, second))


def _as_sent(mixture: Mixture) -> Mixture:
    return mixture.replace(covariances=mixture.covariances.astype(np.float32))


def with_mixtures(state: RunState) -> RunState:
    return replace(state, mixtures=fit_mixtures(state)) if state.settings.needs_mixtures else state
