"""Sequential forward selection, by scikit-learn."""

import numpy as np
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.tree import DecisionTreeClassifier

from fedsharc.selection.rankers import WRAPPED_ROWS
from fedsharc.selection.selector import Ranking, Sample, Selector
from fedsharc.selection.selectors.univariate import univariate


def forward(sample: Sample) -> Ranking:
    """It yields a set and no order, so the F-score weighs the columns within it."""
    is_chosen = np.ones(sample.codes.shape[1], bool)
    if sample.rules.most < len(is_chosen):
        selector = SequentialFeatureSelector(
            DecisionTreeClassifier(max_depth=10, min_samples_leaf=10, random_state=sample.seed()),
            n_features_to_select=sample.rules.most,
            cv=2,
        )
        is_chosen = selector.fit(sample.codes[:WRAPPED_ROWS], sample.labels[:WRAPPED_ROWS]).support_
    return Ranking(
        Ranking.by_importance(is_chosen * (univariate(sample).shares + 1 / len(is_chosen))).shares, is_chosen
    )


selector = Selector(forward, "added features one at a time, by a decision tree's accuracy", needs_count=True)
