"""Stage 2: the sites vote on the features."""

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.shared import messages, results, sums
from fedsharc.shared.errors import InputError
from fedsharc.shared.mixtures import Mixtures
from fedsharc.shared.records import Arrays
from fedsharc.shared.selection.election import elect, shares_from_histograms
from fedsharc.shared.settings import Settings


def select_features(
    federation: Federation, survey: Survey, settings: Settings, mixtures: Mixtures | None = None
) -> tuple[tuple[str, ...], results.Vote | None]:
    """The elected features, best first, and the vote behind them."""
    if settings.fixed_features:
        return _fixed_features(survey, settings), None
    with federation.stage("select", 1):
        totals = federation.total(_ballot(survey, settings, mixtures))
    return _count(totals, survey, settings)


def select_by_histograms(survey: Survey, settings: Settings) -> tuple[tuple[str, ...], results.Vote | None]:
    """For a private run: as if every site abstained, so that no row is read."""
    if settings.fixed_features:
        return _fixed_features(survey, settings), None
    return _count(sums.zeros(_ballot(survey, settings, None).reply, np.int64), survey, settings)


def _ballot(survey: Survey, settings: Settings, mixtures: Mixtures | None) -> messages.Vote:
    return messages.Vote(
        classes=survey.classes,
        features=survey.features,
        bins=survey.distribution.bins,
        mixtures=mixtures if settings.stand_in_vote else None,
        boruta_alpha=settings.boruta_alpha,
        seed=settings.training_seed,
    )


def _count(totals: Arrays, survey: Survey, settings: Settings) -> tuple[tuple[str, ...], results.Vote]:
    voted = totals["weighted_shares"] / np.maximum(totals["weighted_shares"].sum(axis=1, keepdims=True), 1e-12)
    shares = np.where(totals["voters"][:, None] > 0, voted, shares_from_histograms(survey.distribution))
    vote = results.Vote(
        shares=dict(zip(survey.classes, shares.tolist(), strict=True)),
        voters=dict(zip(survey.classes, totals["voters"].tolist(), strict=True)),
        confirmations=totals["confirmations"].tolist(),
        abstained=totals["abstained"][0],
    )
    return tuple(survey.features[index] for index in elect(shares, settings.features)), vote


def _fixed_features(survey: Survey, settings: Settings) -> tuple[str, ...]:
    dropped = survey.layout.identifiers | survey.layout.artefacts | survey.useless
    for name in settings.fixed_features:
        if name in dropped and name not in survey.features:
            raise InputError(f"fixed_features: {name} was dropped ({dropped[name]}). Leave it out.")
        if name not in survey.features:
            raise InputError(f"fixed_features: there is no column {name}. Choose from {', '.join(survey.features)}.")
    return tuple(dict.fromkeys(settings.fixed_features))
