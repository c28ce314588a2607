"""Fits the class mixtures by EM: the sites take the E step, and the coordinator the M step."""

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.shared.encoding import RankEncoding
from fedsharc.shared.limits import FEWEST_ROWS
from fedsharc.shared.messages import MixtureStep
from fedsharc.shared.mixtures import Mixture, Mixtures, first_guess, maximise
from fedsharc.shared.records import Arrays
from fedsharc.shared.settings import Settings

EM_STEPS = 10
_MOST_COMPONENTS = 32
_MOST_ROWS = 20_000  # of a class, chosen by hash; more would not change its mixture


def fit_mixtures(federation: Federation, survey: Survey, settings: Settings) -> Mixtures | None:
    """None if the sites' policies leave too few rows of every class."""
    rng, labels = np.random.default_rng(settings.training_seed), range(len(survey.classes))
    question = MixtureStep(
        classes=survey.classes,
        features=survey.features,
        encoding=RankEncoding.fit(survey.distribution),
        by_class=tuple(first_guess(survey.distribution, label, _MOST_COMPONENTS, rng) for label in labels),
        sample_rates=np.minimum(_MOST_ROWS / survey.class_rows, 1).tolist(),
    )
    with federation.stage("mixtures", EM_STEPS):
        for _ in range(EM_STEPS):
            totals = federation.total(question)
            question = question.replace(by_class=tuple(_maximised(totals, label) for label in labels))
    if not any(question.by_class):
        federation.notice("There are no mixtures, so training had no stand-ins, and will suffer if the sites differ.")
        return None
    return Mixtures(features=survey.features, distribution=survey.distribution, by_class=question.by_class)


def _maximised(totals: Arrays, label: int) -> Mixture | None:
    rows, first, second = (totals[f"{name} {label}"] for name in ("rows", "first", "second"))
    return maximise(rows, first, second) if round(rows.sum()) >= FEWEST_ROWS else None
