"""ShapRFECV for each attack (Asry et al., PLoS ONE 20(3), 2025)."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import ParameterSampler, StratifiedKFold

from fedsharc.core.hardware import needing_openmp
from fedsharc.selection.rankers import LIGHTGBM, mean_absolute_shap
from fedsharc.selection.selector import Ranking, Sample, Selector

with needing_openmp("LightGBM"):
    import lightgbm

_MAX_ROWS = 800  # on each side
_MAX_EXPLAINED = 100  # in a fold
_FOLDS, _DRAWS, _ROUNDS = 3, 4, 25
_DROPPED_SHARE = 0.2  # of the remaining features, in each step
_SEARCH = {"num_leaves": [4, 8, 16], "learning_rate": [0.1, 0.2, 0.4], "min_data_in_leaf": [5, 10, 20]}


def shap_rfecv(sample: Sample) -> Ranking:
    """A share of 1 for each feature in the set that best tells an attack from benign rows, or else from all others."""
    chosen, benign = np.zeros((sample.classes, sample.codes.shape[1])), sample.rules.benign
    for attack in (label for label in range(sample.classes) if label != benign):
        against = sample.labels != attack if benign is None else sample.labels == benign
        rows = np.concatenate([np.flatnonzero(side)[:_MAX_ROWS] for side in (sample.labels == attack, against)])
        rows = sample.rng.permutation(rows)
        chosen[
            attack, _best_set(sample.codes[rows].astype(np.float32), sample.labels[rows] == attack, sample.seed())
        ] = 1
    return Ranking(chosen, chosen.sum(axis=0) > 0)


def _best_set(values: np.ndarray, is_attack: np.ndarray, seed: int) -> np.ndarray:
    """The columns at which the cross-validated AUC peaks; the fewest on a tie."""
    draws = ParameterSampler(_SEARCH, _DRAWS, random_state=seed)
    tuned = max(draws, key=lambda drawn: _cross_validate(values, is_attack, drawn)[0])
    columns = best = np.arange(values.shape[1])
    highest = 0.0
    while len(columns):
        auc, importance = _cross_validate(values[:, columns], is_attack, tuned)
        if auc >= highest:
            highest, best = auc, columns
        columns = columns[np.argsort(importance)[max(round(_DROPPED_SHARE * len(columns)), 1) :]]
    return best


def _cross_validate(values: np.ndarray, is_attack: np.ndarray, tuned: dict[str, Any]) -> tuple[float, np.ndarray]:
    """The AUC and each column's mean absolute SHAP value, both on the held-out folds."""
    auc, importance = 0.0, np.zeros(values.shape[1])
    for fitted, held in StratifiedKFold(_FOLDS).split(values, is_attack):
        rows = lightgbm.Dataset(values[fitted], is_attack[fitted])
        booster = lightgbm.train(LIGHTGBM | tuned | {"objective": "binary"}, rows, _ROUNDS)
        ranks, attacks = rankdata(booster.predict(values[held], num_threads=1)), is_attack[held]
        auc += (ranks[attacks].mean() - ranks[~attacks].mean()) / len(held) + 0.5
        importance += mean_absolute_shap(booster, values[held[:_MAX_EXPLAINED]])[0]
    return auc / _FOLDS, importance


selector = Selector(
    shap_rfecv, "dropped features by their SHAP values until the cross-validated AUC peaked", votes_by_frequency=True
)
