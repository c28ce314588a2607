"""One site's vote, with any selector, for each class that it can judge."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import mannwhitneyu

from fedsharc.core.errors import OwnCodeError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.selection.boruta import out_of_bag_probabilities
from fedsharc.selection.own_selector import load_selector
from fedsharc.selection.selector import Rules, Sample

_MAX_ROWS = 10_000
_EVIDENCE_LEVEL = 1e-4


@dataclass(frozen=True)
class Ballot:
    shares: np.ndarray  # [classes, columns]: zeros for a class that was not voted on
    confirmed: np.ndarray  # bool [columns]

    @property
    def voted(self) -> np.ndarray:
        return self.shares.sum(axis=1) > 0


def cast_ballot(
    codes: np.ndarray,
    labels: np.ndarray,
    classes: int,
    rules: Rules,
    rng: np.random.Generator,
    values: np.ndarray | None = None,
) -> Ballot:
    """Vote on the binned columns `codes` [rows, columns]. A user's selector gets the `values` behind them.

    A class gets a vote only if it and some other class have MIN_ROWS rows, and a forest tells it from
    the rest better than chance. A site with no such class abstains: its ballot is all zeros.
    """
    ballot = Ballot(np.zeros((classes, codes.shape[1])), np.zeros(codes.shape[1], bool))
    held = np.flatnonzero(np.bincount(labels, minlength=classes) >= MIN_ROWS)
    if len(held) < 2:
        return ballot
    rows = _sample_evenly(labels, held, _MAX_ROWS, rng)
    values = (codes if values is None else values)[rows]
    codes, labels = codes[rows], np.searchsorted(held, labels[rows])
    has_evidence = _beats_chance(out_of_bag_probabilities(codes, labels, rng), labels)
    if not has_evidence.any():
        return ballot
    benign = next((place for place, label in enumerate(held) if label == rules.benign), None)
    selector = load_selector(rules.selector)
    try:
        ranking = selector.rank(Sample(codes, labels, rules.replace(benign=benign), rng, values))
    except Exception as error:
        raise OwnCodeError("the selector", error) from error
    ballot.shares[held] = ranking.shares * has_evidence[:, None]
    return Ballot(ballot.shares, ranking.confirmed)


def _sample_evenly(labels: np.ndarray, classes: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """At most `rows` rows of those classes, taken from each in turn, so that small ones stay whole."""
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    turns = np.concatenate([np.arange(len(rows_of_class)) for rows_of_class in members])
    return np.concatenate(members)[np.argsort(turns, kind="stable")[:rows]]


def _beats_chance(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    tests = [
        mannwhitneyu(scores[labels == label], scores[labels != label], alternative="greater")
        for label, scores in enumerate(probabilities.T)
    ]
    return np.array([test.pvalue < _EVIDENCE_LEVEL for test in tests])
