"""Boruta (Kursa and Rudnicki, 2010): keep the columns that beat shuffled copies of all columns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from fedsharc.selection.small_forest import forest_falls, forest_votes

_TREES = 20
_MAX_ITERATIONS = 14


@dataclass(frozen=True)
class BorutaResult:
    confirmed: np.ndarray  # bool [columns]
    rejected: np.ndarray  # the rest are undecided


def boruta(codes: np.ndarray, labels: np.ndarray, boruta_alpha: float, rng: np.random.Generator) -> BorutaResult:
    """Test each column of `codes` [rows, columns]. `labels` run from 0, with at least two classes."""
    columns = codes.shape[1]
    hits = np.zeros(columns, int)
    confirmed, rejected = np.zeros(columns, bool), np.ptp(codes, axis=0) == 0
    varying = codes.T[~rejected]
    for iteration in range(1, _MAX_ITERATIONS + 1):
        undecided = ~confirmed & ~rejected
        if not undecided.any():
            break
        live = np.flatnonzero(~rejected)
        scores = _permutation_z_scores(
            np.ascontiguousarray(np.vstack([codes.T[live], rng.permuted(varying, axis=1)])), labels, rng
        )
        hits[live] += scores[: len(live)] > max(scores[len(live) :].max(), 0)
        level = boruta_alpha / len(varying)  # Bonferroni
        confirmed |= undecided & (bdtr(iteration - hits, iteration, 0.5) < level)
        rejected |= undecided & (bdtr(hits, iteration, 0.5) < level)
    return BorutaResult(confirmed, rejected)


def out_of_bag_probabilities(codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[rows, classes]: each row's votes from the trees of one forest that did not see it."""
    votes = forest_votes(np.ascontiguousarray(codes.T), labels, 2 * _TREES, rng)
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)


def _permutation_z_scores(columns: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fall in class-balanced out-of-bag accuracy when a column is shuffled, as a Z-score over trees."""
    falls = forest_falls(columns, labels, _TREES, rng)
    return falls.mean(axis=0) / np.maximum(falls.std(axis=0), 1e-9)
