"""The models by which several selectors rank features."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fedsharc.selection.selector import Sample

WRAPPED_ROWS = 2000  # for the selectors that fit a model many times
EXPLAINED_ROWS = 200
# One thread, since LightGBM's spin while they wait, which on a busy machine makes it ten times as slow.
REPEATABLE: dict[str, Any] = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
LIGHTGBM = {"num_leaves": 15, "learning_rate": 0.2, "min_data_in_leaf": 10, "lambda_l2": 1.0} | REPEATABLE


def fitted_forest(sample: Sample) -> RandomForestClassifier:
    return ranking_forest(sample, trees=40).fit(sample.codes, sample.labels)


def ranking_forest(sample: Sample, trees: int) -> RandomForestClassifier:
    return RandomForestClassifier(trees, max_depth=10, min_samples_leaf=5, random_state=sample.seed())


def mean_absolute_shap(booster: Any, values: np.ndarray) -> np.ndarray:
    """[outputs, columns], by a LightGBM booster's own TreeSHAP. Each output's block ends with its expected value."""
    contributions = np.asarray(booster.predict(values, pred_contrib=True, num_threads=1))
    return np.abs(contributions.reshape(len(values), -1, values.shape[1] + 1)[:, :, :-1]).mean(axis=0)
