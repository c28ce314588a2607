"""Recursive feature elimination, by scikit-learn."""

import numpy as np
from sklearn.feature_selection import RFE

from fedsharc.selection.rankers import WRAPPED_ROWS, ranking_forest
from fedsharc.selection.selector import Ranking, Sample, Selector


def recursive_elimination(sample: Sample) -> Ranking:
    """A column's share is one over its rank, so that one site's best outweighs two sites' third best."""
    if sample.codes.shape[1] == 1:
        return Ranking.by_importance(np.ones(1))
    selector = RFE(ranking_forest(sample, trees=10), n_features_to_select=1)
    ranking = selector.fit(sample.codes[:WRAPPED_ROWS], sample.labels[:WRAPPED_ROWS]).ranking_
    return Ranking.by_importance((np.ptp(sample.codes, axis=0) > 0) / ranking)


selector = Selector(recursive_elimination, "ranked the features by recursive elimination")
