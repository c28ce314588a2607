"""One site's vote: Boruta, then LightGBM's SHAP values on the survivors, for each class it can judge."""

from dataclasses import dataclass

import lightgbm
import numpy as np
from scipy.stats import mannwhitneyu

from fedsharc.shared.limits import FEWEST_ROWS
from fedsharc.shared.selection.boruta import boruta, out_of_bag_probabilities

_MOST_ROWS = 10_000
_MOST_EXPLAINED = 400
_EVIDENCE_LEVEL = 1e-4
_LIGHTGBM = {
    "objective": "multiclass",
    "num_leaves": 15,
    "learning_rate": 0.15,
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Ballot:
    shares: np.ndarray  # [classes, columns]: sums to 1 for a class that was voted on, else zeros
    confirmed: np.ndarray  # bool [columns]

    @property
    def voted(self) -> np.ndarray:
        return self.shares.sum(axis=1) > 0


def cast_ballot(
    codes: np.ndarray, labels: np.ndarray, classes: int, boruta_alpha: float, rng: np.random.Generator
) -> Ballot:
    """Vote on the binned columns `codes` [rows, columns].

    A class gets a vote only if it and some other class have FEWEST_ROWS rows, and a forest tells it from
    the rest better than chance. A site with no such class abstains: its ballot is all zeros.
    """
    ballot = Ballot(np.zeros((classes, codes.shape[1])), np.zeros(codes.shape[1], bool))
    held = np.flatnonzero(np.bincount(labels, minlength=classes) >= FEWEST_ROWS)
    if len(held) < 2:
        return ballot
    sample = _sample_evenly(labels, held, _MOST_ROWS, rng)
    codes, labels = codes[sample], np.searchsorted(held, labels[sample])
    has_evidence = _beats_chance(out_of_bag_probabilities(codes, labels, rng), labels)
    if not has_evidence.any():
        return ballot
    verdict = boruta(codes, labels, boruta_alpha, rng)
    survivors = np.flatnonzero(~verdict.rejected)
    if not len(survivors):
        return ballot
    importance = _shap_importance(codes[:, survivors], labels, rng) * has_evidence[:, None]
    ballot.shares[np.ix_(held, survivors)] = importance / np.maximum(importance.sum(axis=1, keepdims=True), 1e-12)
    return Ballot(ballot.shares, verdict.confirmed)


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


def _shap_importance(codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[classes, columns]: mean absolute SHAP value for each class's score."""
    classes = int(labels.max()) + 1
    values = codes.astype(np.float32)
    weights = np.sqrt(len(labels) / classes / np.bincount(labels))[labels]
    booster = lightgbm.train(
        _LIGHTGBM | {"num_class": classes}, lightgbm.Dataset(values, labels, weight=weights), num_boost_round=30
    )
    explained = _sample_evenly(labels, np.arange(classes), _MOST_EXPLAINED, rng)
    # LightGBM's own TreeSHAP. Each class's block ends with its expected value.
    contributions = np.asarray(booster.predict(values[explained], pred_contrib=True, num_threads=1))
    return np.abs(contributions.reshape(len(explained), classes, -1)[:, :, :-1]).mean(axis=0)
