"""Selectors that rank by a trained model's SHAP values."""

import numpy as np

from fedsharc.core.openmp import needing_openmp
from fedsharc.selection.baselines import fitted_forest
from fedsharc.selection.boruta import boruta
from fedsharc.selection.rules import Ranking, Sample

with needing_openmp("LightGBM"):
    import lightgbm

_MAX_EXPLAINED = 200
_ROUNDS = 20
LIGHTGBM = {
    "num_leaves": 15,
    "learning_rate": 0.2,
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


def boruta_shap(sample: Sample) -> Ranking:
    """AutoSHARC's: Boruta, then LightGBM on the survivors."""
    verdict = boruta(sample.codes, sample.labels, sample.rules.boruta_alpha, sample.rng)
    importance = np.zeros((sample.classes, sample.codes.shape[1]))
    if not verdict.rejected.all():
        values, labels = sample.codes[:, ~verdict.rejected].astype(np.float32), sample.labels
        rows = lightgbm.Dataset(
            values, labels, weight=np.sqrt(len(labels) / sample.classes / np.bincount(labels))[labels]
        )
        booster = lightgbm.train(LIGHTGBM | {"objective": "multiclass", "num_class": sample.classes}, rows, _ROUNDS)
        importance[:, ~verdict.rejected] = mean_absolute_shap(booster, values[:_MAX_EXPLAINED])
    return Ranking(Ranking.by_importance(importance).shares, verdict.confirmed)


def forest_shap(sample: Sample) -> Ranking:
    import shap

    explained = sample.codes[:_MAX_EXPLAINED].astype(np.float32)
    values = shap.TreeExplainer(fitted_forest(sample)).shap_values(explained, check_additivity=False)
    return Ranking.by_importance(np.abs(values).mean(axis=0).T)


def mean_absolute_shap(booster: lightgbm.Booster, values: np.ndarray) -> np.ndarray:
    """[outputs, columns], by LightGBM's own TreeSHAP. Each output's block ends with its expected value."""
    contributions = np.asarray(booster.predict(values, pred_contrib=True, num_threads=1))
    return np.abs(contributions.reshape(len(values), -1, values.shape[1] + 1)[:, :, :-1]).mean(axis=0)
