"""Fits the class mixtures by EM: the sites take the E step, and the coordinator the M step."""

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.shared.encoding import RankEncoding
from fedsharc.shared.messages import MixtureStep
from fedsharc.shared.mixtures import Mixtures, first_guess, maximise
from fedsharc.shared.settings import Settings

_EM_STEPS = 10
_MOST_ROWS = 20_000  # of a class, chosen by hash; more would not change its mixture


def fit_mixtures(federation: Federation, survey: Survey, settings: Settings) -> Mixtures:
    rng, labels = np.random.default_rng(settings.training_seed), range(len(survey.classes))
    question = MixtureStep(
        classes=survey.classes,
        features=survey.features,
        encoding=RankEncoding.fit(survey.distribution),
        by_class=tuple(first_guess(survey.distribution, label, settings.mixture_components, rng) for label in labels),
        sample_rates=np.minimum(_MOST_ROWS / survey.class_rows, 1).tolist(),
    )
    with federation.stage("mixtures", _EM_STEPS):
        for _ in range(_EM_STEPS):
            totals = federation.total(question)
            fitted = [
                mixture and maximise(*(totals[f"{name} {label}"] for name in ("rows", "first", "second")))
                for label, mixture in enumerate(question.by_class)
            ]
            question = question.replace(by_class=tuple(fitted))
    return Mixtures(features=survey.features, distribution=survey.distribution, by_class=question.by_class)
