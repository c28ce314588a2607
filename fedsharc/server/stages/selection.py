"""Stage 2: the sites vote on the features."""

from dataclasses import replace

import numpy as np

from fedsharc.core import sums
from fedsharc.core.errors import InputError
from fedsharc.core.own_code import identity_of
from fedsharc.core.records import Arrays
from fedsharc.features.mixtures import Mixtures
from fedsharc.selection.election import elect, elect_by_frequency, shares_from_histograms
from fedsharc.selection.own_selector import load_selector
from fedsharc.selection.selector import Rules
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.messages.selection import Vote
from fedsharc.shared.results import VoteResult
from fedsharc.shared.settings import Settings


def select_features(state: RunState) -> tuple[tuple[str, ...], VoteResult | None]:
    """The elected features, best first, and the vote behind them."""
    survey, settings = state.survey, state.settings
    if not settings.has_vote:
        return tuple(dict.fromkeys((*(settings.fixed_features or survey.features), *settings.keep))), None
    ballot = _ballot(survey, settings, state.mixtures)
    if settings.is_private:
        # As if every site abstained, so that no row is read.
        return _count(sums.zeros(ballot.reply, np.int64), survey, settings)
    with state.federation.stage("select", 1):
        totals = state.federation.total(ballot)
        return _count(totals, survey, settings, len(state.federation.history.last.answered))


def heed_expert(survey: Survey, settings: Settings) -> Survey:
    """Without the struck features, so that no later stage sees them."""
    for setting in ("strike", "keep", "fixed_features"):
        for name in getattr(settings, setting):
            _check_feature(survey, setting, name)
    kept = [place for place, name in enumerate(survey.features) if name not in settings.strike]
    if not kept:
        raise InputError("strike: leaves no feature. Strike fewer.")
    return replace(
        survey,
        features=tuple(survey.features[place] for place in kept),
        useless=survey.useless | dict.fromkeys(settings.strike, "struck by the user"),
        distribution=survey.distribution.select(kept),
        counted=survey.counted.select(kept),
        encoding=survey.encoding.select(kept),
    )


def _ballot(survey: Survey, settings: Settings, mixtures: Mixtures | None) -> Vote:
    benign = survey.layout.benign
    rules = Rules(
        selector=identity_of(settings.selector),
        boruta_alpha=settings.boruta_alpha,
        # The other selectors' ballots serve any number of features, so a study can reuse them.
        most=settings.features if load_selector(identity_of(settings.selector)).needs_count else 0,
        benign=survey.classes.index(benign) if benign in survey.classes else None,
    )
    return Vote(
        classes=survey.classes,
        features=survey.features,
        bins=survey.distribution.bins,
        mixtures=mixtures if settings.stand_in_vote else None,
        rules=rules,
        seed=settings.training_seed,
    )


def _count(totals: Arrays, survey: Survey, settings: Settings, sites: int = 0) -> tuple[tuple[str, ...], VoteResult]:
    shares = totals["weighted_shares"] / np.maximum(totals["weights"], 1)[:, None]
    selector = load_selector(identity_of(settings.selector))
    if by_frequency := selector.votes_by_frequency and shares.any():
        elected = elect_by_frequency(shares, settings.features)
    elif selector.keeps_count and shares.any():
        backed = round(totals["confirmations"].sum() / (sites - totals["abstained"][0]))
        elected = elect(shares, min(backed, settings.features))
    else:
        shares = np.where(totals["voters"][:, None] > 0, shares, shares_from_histograms(survey.counted))
        elected = elect(shares, settings.features)
    names, kept = [survey.features[index] for index in elected], list(dict.fromkeys(settings.keep))
    vote = VoteResult(
        shares=dict(zip(survey.classes, shares.tolist(), strict=True)),
        voters=dict(zip(survey.classes, totals["voters"].tolist(), strict=True)),
        confirmations=totals["confirmations"].tolist(),
        abstained=totals["abstained"][0],
        by_frequency=bool(by_frequency),
    )
    staying = {*kept, *[name for name in names if name not in kept][: settings.features - len(kept)]}
    return tuple(name for name in dict.fromkeys(names + kept) if name in staying), vote


def _check_feature(survey: Survey, setting: str, name: str) -> None:
    dropped = survey.layout.identifiers | survey.layout.artefacts | survey.useless
    if name in survey.features or (setting == "strike" and name in dropped):
        return
    if name in dropped:
        raise InputError(f"{setting}: {name} was dropped ({dropped[name]}). Leave it out.")
    raise InputError(f"{setting}: there is no column {name}. Choose from {', '.join(survey.features)}.")
