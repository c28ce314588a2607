"""A random forest's TreeSHAP values."""

import numpy as np

from fedsharc.selection.rankers import EXPLAINED_ROWS, fitted_forest
from fedsharc.selection.selector import Ranking, Sample, Selector


def forest_shap(sample: Sample) -> Ranking:
    import shap

    explained = sample.codes[:EXPLAINED_ROWS].astype(np.float32)
    values = shap.TreeExplainer(fitted_forest(sample)).shap_values(explained, check_additivity=False)
    return Ranking.by_importance(np.abs(values).mean(axis=0).T)


selector = Selector(forest_shap, "ranked the features by a random forest's SHAP values")
