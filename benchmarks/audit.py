"""An audit of each private release: how well can its replies tell whether one planted row was there?

The errors of the best threshold bound epsilon from below, through Gaussian DP (Nasr et al., USENIX Security 2023).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import beta, norm

from fedsharc.client import releases
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.hardware import limit_threads
from fedsharc.core.records import Arrays
from fedsharc.data.split import Rows, Split
from fedsharc.models.neural.network import Network
from fedsharc.privacy.accounting import divergences, epsilon_of
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.shared.messages.dp import NoisedExplanation, NoisedGradient, NoisedLeaves
from fedsharc.shared.messages.question import Release, Sharing
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import populate
from fedsharc.simulations.synthetic import synthetic_traffic

DELTA = 1e-6
_DOUBT = 1e-4  # that an error rate is above its bound
_NOISE = 1.0  # far less than a run gives one release, so that a few trials can tell
_SHARING = Sharing(cohort=3, parts=2)
_BOUNDS = {NoisedGradient: "clip_norm", NoisedLeaves: "shortest"}
_UNREACHED = 1e6


@dataclass(frozen=True)
class Finding:
    release: str
    fault: str
    claimed: float
    found: float


def audit(trials: int = 1000) -> None:
    """The releases of a private run on synthetic rows, as they are and with faults put in."""
    print("| Release | Noise | Fault | Epsilon claimed | At least |\n|---|---|---|---|---|")
    site, questions = _releases_of_a_run(synthetic_traffic())
    for question, form in product(questions, ("own", "shared")):
        with limit_threads(1):
            found = list(findings(site, question, trials, form))
        for each in found:
            print(f"| {each.release} | {form} | {each.fault} | {each.claimed:.2f} | {each.found:.2f} |", flush=True)


def findings(site: Site, asked: Release, trials: int, form: str) -> Iterator[Finding]:
    sharing = _SHARING if form == "shared" else None
    question = asked.for_a_trial().replace(noise=_NOISE, parts=("train",), sharing=sharing)
    if isinstance(question, NoisedExplanation) and isinstance(model := question.model, Network):
        # The worst case: a model that is always sure, against one row. Usual SHAP values are well under their bound.
        question = question.replace(
            model=model.with_last_layer(1e3 * model.last_layer), background=question.background[:1]
        )
    exact = _neighbours(site, question)
    faults = {"": (question, exact), "noise halved": (question.replace(noise=_NOISE / 2), exact)}
    if bound := _BOUNDS.get(type(question)):
        # Rows are divided by the larger of their length and the bound. None is as long as this one.
        loose, factor = question.model_copy(update={bound: _UNREACHED}), _UNREACHED / getattr(question, bound)
        unclipped = [{name: factor * value for name, value in each.items()} for each in _neighbours(site, loose)]
        faults["no clipping"] = question, unclipped
    for fault, (used, (without, with_row)) in faults.items():
        direction = _flat(with_row) - _flat(without)
        seen = [
            np.array([(_total(used, values) - _flat(without)) @ direction for _ in range(trials)])
            for values in (without, with_row)
        ]
        middle = direction @ direction / 2
        found = epsilon_at_least(int((seen[0] > middle).sum()), int((seen[1] <= middle).sum()), trials)
        yield Finding(type(question).__name__, fault, epsilon_of(divergences(question.charges), DELTA), found)


def epsilon_at_least(false_alarms: int, misses: int, trials: int) -> float:
    """From the Clopper-Pearson bounds on the two error rates."""
    rates = [beta.ppf(1 - _DOUBT, errors + 1, max(trials - errors, 1e-9)) for errors in (false_alarms, misses)]
    if (mu := -float(norm.ppf(rates).sum())) < 1e-3:
        return 0.0

    def excess(epsilon: float) -> float:
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu) - DELTA

    return float(brentq(excess, 0, 200))


def _total(question: Release, values: Arrays) -> np.ndarray:
    """What the coordinator has once it has taken away all that the colluders added."""
    peers = [sums.zeros(question.reply)] * (question.shared_by - 1)
    replies = [_flat(sums.decode(question.reply, releases.noised(question, own))) for own in (values, *peers)]
    return np.sum(replies, axis=0)


def _neighbours(site: Site, question: Release) -> list[Arrays]:
    """The exact sums without the planted row, and with it."""
    # SHAP's permutations are random, and other rows' would hide the planted one.
    others = site.rows.train.take(slice(0 if isinstance(question, NoisedExplanation) else 50))
    return [_exact(site, question, rows) for rows in (others, Rows.join([others, _most_telling(site, question)]))]


def _most_telling(site: Site, question: Release) -> Rows:
    """Among a few rows under each label, the one that moves the sums furthest."""
    rows = site.rows.train
    labels, firsts = np.unique(rows.labels, return_index=True)
    planted = [
        replace(rows.take(np.array([first])), labels=np.array([label])) for first in firsts[:4] for label in labels
    ]
    return max(planted, key=lambda row: float(np.linalg.norm(_flat(_exact(site, question, row)))))


def _exact(site: Site, question: Release, rows: Rows) -> Arrays:
    return releases.exact(replace(site, rows=Split(rows, rows, rows), _kept={}), question)


def _flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


def _releases_of_a_run(rows: pd.DataFrame) -> tuple[Site, list[Release]]:
    settings = resolve_settings(
        {"data": "synthetic", "sites": 1, "epsilon": 8, "features": 10, "top_k": 0, "teacher_rounds": 20, "width": 0.25}
    )
    population, asked = populate(assign(settings, rows), settings), dict[type, Release]()

    def noting(total: Callable[..., Arrays], question: Release, *others: Any, **named: Any) -> Arrays:
        asked[type(question)] = question
        return total(question, *others, **named)

    with local_federation(population, settings) as federation:
        vars(federation)["total"] = partial(noting, federation.total)
        run_pipeline(federation, settings, population.origin)
    return population.open_sites(settings)[0], list(asked.values())
