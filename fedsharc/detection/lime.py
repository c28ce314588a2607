"""LIME (Ribeiro, Singh and Guestrin, 2016) in its tabular form, from the stored quantiles in place of training rows."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import Ridge

from fedsharc.reports.explained import Lime

_SAMPLES = 5000


def fit_lime(
    predict: Callable[[np.ndarray], np.ndarray], row: np.ndarray, quantiles: np.ndarray, is_category: np.ndarray
) -> Lime:
    """A weighted linear fit of `predict` to whether each feature lies in the same quartile as the row's."""
    rng, columns = np.random.default_rng(0), np.arange(len(row))
    samples = quantiles[rng.integers(len(quantiles), size=(_SAMPLES, len(row))), columns]
    samples[0] = row
    borders = quantiles[len(quantiles) * np.arange(1, 4) // 4]
    low = np.where(borders < row, borders, -np.inf).max(axis=0)
    high = np.where(borders >= row, borders, np.inf).min(axis=0)
    is_alike = np.where(is_category | np.isnan(row), samples == row, (samples > low) & (samples <= high))
    is_alike[0] = True
    closeness = np.exp(-(~is_alike).sum(axis=1) / (2 * 0.75**2 * len(row)))
    outputs = predict(samples)
    fit = Ridge().fit(is_alike, outputs, sample_weight=closeness)
    return Lime(fit.coef_, low, high, fit.score(is_alike, outputs, sample_weight=closeness))
