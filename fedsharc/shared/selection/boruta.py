"""Boruta (Kursa and Rudnicki, 2010): keep the columns that beat shuffled copies of all columns."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom
from sklearn.tree import DecisionTreeClassifier

_TREES = 20
_DEPTH = 10
_MOST_ITERATIONS = 14
# Caps on one tree's work, which make a large site no slower than a small one.
_MOST_BAGGED = 1000
_MOST_OUT_OF_BAG = 300


@dataclass(frozen=True)
class Verdict:
    confirmed: np.ndarray  # bool [columns]
    rejected: np.ndarray  # the rest are undecided


def boruta(codes: np.ndarray, labels: np.ndarray, boruta_alpha: float, rng: np.random.Generator) -> Verdict:
    """Test each column of `codes` [rows, columns]. `labels` run from 0, with at least two classes."""
    columns = codes.shape[1]
    hits = np.zeros(columns, int)
    confirmed, rejected = np.zeros(columns, bool), np.ptp(codes, axis=0) == 0
    varying = codes[:, ~rejected].astype(np.float32)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        undecided = ~confirmed & ~rejected
        if not undecided.any():
            break
        live = np.flatnonzero(~rejected)
        scores = _permutation_z_scores(np.hstack([codes[:, live], rng.permuted(varying, axis=0)]), labels, rng)
        hits[live] += scores[: len(live)] > max(scores[len(live) :].max(), 0)
        level = boruta_alpha / varying.shape[1]  # Bonferroni
        confirmed |= undecided & (binom.sf(hits - 1, iteration, 0.5) < level)
        rejected |= undecided & (binom.cdf(hits, iteration, 0.5) < level)
    return Verdict(confirmed, rejected)


def out_of_bag_probabilities(codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[rows, classes]: each row as scored by the trees of one forest that did not see it."""
    values = codes.astype(np.float32)
    total, trees = np.zeros((len(labels), labels.max() + 1)), np.zeros((len(labels), 1))
    for _ in range(2 * _TREES):
        tree, halves = _grow_tree(values, labels, rng)
        unseen = np.concatenate(halves)
        total[np.ix_(unseen, tree.classes_)] += tree.predict_proba(values[unseen], check_input=False)
        trees[unseen] += 1
    return total / np.maximum(trees, 1)


def _permutation_z_scores(values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fall in class-balanced out-of-bag accuracy when a column is shuffled, as a Z-score over trees."""
    falls = np.zeros((_TREES, values.shape[1]))
    for fall in falls:
        tree, halves = _grow_tree(values, labels, rng)
        unseen = _balanced_sample(halves, _MOST_OUT_OF_BAG, rng)
        used = np.unique(tree.tree_.feature[tree.tree_.feature >= 0])
        # Copy 0 stays whole; copy i has the i-th used column shuffled.
        copies = np.tile(values[unseen], (len(used) + 1, 1, 1))
        copies[np.arange(1, len(used) + 1), :, used] = values[rng.permutation(unseen)][:, used].T
        class_of_leaf = tree.classes_[tree.tree_.value[:, 0].argmax(axis=1)]
        predicted = class_of_leaf[tree.apply(copies.reshape(-1, values.shape[1]), check_input=False)]
        accuracy = (predicted.reshape(len(copies), -1) == labels[unseen]).mean(axis=1)
        fall[used] = accuracy[0] - accuracy[1:]
    return falls.mean(axis=0) / np.maximum(falls.std(axis=0), 1e-9)


def _grow_tree(
    values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[DecisionTreeClassifier, list[np.ndarray]]:
    """One tree of a random forest, on half of each class, and the other half of each."""
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)]
    bag = _balanced_sample([rows[::2] for rows in members], min(len(labels), _MOST_BAGGED), rng)
    tree = DecisionTreeClassifier(max_depth=_DEPTH, max_features="sqrt", random_state=rng.integers(2**31))
    return tree.fit(values[bag], labels[bag], check_input=False), [rows[1::2] for rows in members]


def _balanced_sample(members: list[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rows[rng.integers(len(rows), size=-(-size // len(members)))] for rows in members])
