"""SHAP values of any model, estimated from permutations in large batches, and their sums."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fedsharc.core.records import Arrays

SHAP_SUMS = ("absolute_all_outputs", "absolute_own_output", "signed_own_output")
_EVALUATIONS_PER_BATCH = 8192


def permutation_shap(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, background: np.ndarray, seeds: Sequence[int]
) -> np.ndarray:
    """Interventional SHAP values [rows, features, outputs] of `predict`, against `background`.

    From each background row, the features switch to the explained row's values one by one, in a random
    order and in its reverse, and each is credited with the change it makes. The changes telescope, so a
    row's values add up to its output less the mean background output, however few orders are drawn. The
    reversed order makes them exact for pairwise interactions. `seeds` holds one seed for each row.
    """
    features = rows.shape[1]
    starts = np.concatenate([background, background])
    at_starts, at_rows = predict(starts), predict(rows)
    values = np.empty((len(rows), features, at_rows.shape[1]))
    step = max(1, _EVALUATIONS_PER_BATCH // (len(starts) * features))
    for first in range(0, len(rows), step):
        batch = slice(first, first + step)
        # turns[row, path, feature]: the step at which that feature switches.
        turns = np.stack([_antithetic_turns(seed, len(background), features) for seed in seeds[batch]])
        switched = turns[:, :, None, :] < np.arange(1, features)[:, None]
        blends = np.where(switched, rows[batch, None, None, :], starts[:, None, :])
        along = np.empty((*turns.shape[:2], features + 1, at_rows.shape[1]))
        along[:, :, 0], along[:, :, -1] = at_starts, at_rows[batch, None]
        along[:, :, 1:-1] = predict(blends.reshape(-1, features)).reshape(along[:, :, 1:-1].shape)
        values[batch] = np.take_along_axis(np.diff(along, axis=2), turns[..., None], axis=2).mean(axis=1)
    return values


def _antithetic_turns(seed: int, pairs: int, features: int) -> np.ndarray:
    turns = np.random.default_rng(seed).permuted(np.tile(np.arange(features), (pairs, 1)), axis=1)
    return np.concatenate([turns, features - 1 - turns])


def shap_sums(shap_values: np.ndarray, labels: np.ndarray, clip_norm: float = math.inf) -> Arrays:
    """[classes, features], by each row's true class. A row's three vectors are clipped together."""
    own = shap_values[np.arange(len(labels)), :, labels]
    vectors = np.stack([np.abs(shap_values).mean(axis=2), np.abs(own), own])
    vectors /= np.maximum(np.linalg.norm(vectors, axis=(0, 2)) / clip_norm, 1)[:, None]
    totals = np.zeros((len(SHAP_SUMS), shap_values.shape[2], shap_values.shape[1]))
    np.add.at(totals.swapaxes(0, 1), labels, vectors.swapaxes(0, 1))
    return dict(zip(SHAP_SUMS, totals, strict=True))
