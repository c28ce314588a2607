"""Boruta (Kursa and Rudnicki, 2010): keep the columns that beat shuffled copies of all columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from fedsharc.selection.small_forest import accuracy_falls, grow_tree, predict

_TREES = 20
_DEPTH = 10
_MAX_ITERATIONS = 14
# Caps on one tree's work, which make a large site no slower than a small one.
_MAX_BAGGED = 1000
_MAX_OUT_OF_BAG = 300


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
        confirmed |= undecided & (binom.sf(hits - 1, iteration, 0.5) < level)
        rejected |= undecided & (binom.cdf(hits, iteration, 0.5) < level)
    return BorutaResult(confirmed, rejected)


def out_of_bag_probabilities(codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[rows, classes]: each row's votes from the trees of one forest that did not see it."""
    columns, votes = np.ascontiguousarray(codes.T), np.zeros((len(labels), labels.max() + 1))
    for tree, halves in _forest(columns, labels, 2 * _TREES, rng):
        unseen = np.concatenate(halves)
        votes[unseen, predict(tree, columns, unseen)] += 1
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)


def _permutation_z_scores(columns: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fall in class-balanced out-of-bag accuracy when a column is shuffled, as a Z-score over trees."""
    falls = []
    for tree, halves in _forest(columns, labels, _TREES, rng):
        unseen = _balanced_sample(halves, _MAX_OUT_OF_BAG, rng)
        falls.append(accuracy_falls(tree, columns, labels, unseen, rng.permutation(unseen)))
    return np.mean(falls, axis=0) / np.maximum(np.std(falls, axis=0), 1e-9)


def _forest(
    columns: np.ndarray, labels: np.ndarray, trees: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each tree, grown on half of each class, and the other half of each."""
    by_class = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    for _ in range(trees):
        members = list(map(rng.permutation, by_class))
        bag = _balanced_sample([rows[::2] for rows in members], min(len(labels), _MAX_BAGGED), rng)
        yield grow_tree(columns, labels, bag, math.isqrt(len(columns)), _DEPTH, rng), [rows[1::2] for rows in members]


def _balanced_sample(members: list[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rows[rng.integers(len(rows), size=-(-size // len(members)))] for rows in members])
