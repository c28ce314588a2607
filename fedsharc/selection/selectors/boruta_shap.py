"""AutoSHARC's selector: Boruta, then LightGBM's SHAP values on the survivors."""

import numpy as np

from fedsharc.core.hardware import needing_openmp
from fedsharc.selection.boruta import boruta
from fedsharc.selection.rankers import EXPLAINED_ROWS, LIGHTGBM, mean_absolute_shap
from fedsharc.selection.selector import Ranking, Sample, Selector

with needing_openmp("LightGBM"):
    import lightgbm

_ROUNDS = 20
_MOST_EXPLAINED = 0.2  # of the rows, since explaining one costs as much as training on ten


def boruta_shap(sample: Sample) -> Ranking:
    verdict = boruta(sample.codes, sample.labels, sample.rules.boruta_alpha, sample.rng)
    importance = np.zeros((sample.classes, sample.codes.shape[1]))
    if not verdict.rejected.all():
        values, labels = sample.codes[:, ~verdict.rejected].astype(np.float32), sample.labels
        rows = lightgbm.Dataset(
            values, labels, weight=np.sqrt(len(labels) / sample.classes / np.bincount(labels))[labels]
        )
        booster = lightgbm.train(LIGHTGBM | {"objective": "multiclass", "num_class": sample.classes}, rows, _ROUNDS)
        importance[:, ~verdict.rejected] = mean_absolute_shap(
            booster, values[: min(EXPLAINED_ROWS, round(_MOST_EXPLAINED * len(values)))]
        )
    return Ranking(Ranking.by_importance(importance).shares, verdict.confirmed)


selector = Selector(boruta_shap, "ran Boruta, then ranked the survivors by LightGBM's SHAP values")
