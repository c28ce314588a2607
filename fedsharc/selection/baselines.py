"""The usual selectors, from scikit-learn. Each gives one ranking for all classes."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, SequentialFeatureSelector, f_classif, mutual_info_classif
from sklearn.tree import DecisionTreeClassifier

from fedsharc.selection.rules import Ranking, Sample

_WRAPPED_ROWS = 2000  # for the selectors that fit a model many times
_LEVELS = 16  # with all 255 bins, a column's information would mostly be its number of bins


def univariate(sample: Sample) -> Ranking:
    """The ANOVA F-score. Its logarithm keeps one column from taking a site's whole vote."""
    varies, scores = np.ptp(sample.codes, axis=0) > 0, np.zeros(sample.codes.shape[1])
    with np.errstate(divide="ignore"):
        scores[varies] = f_classif(sample.codes[:, varies].astype(np.float64), sample.labels)[0]
    return Ranking.by_importance(np.log1p(np.abs(scores).clip(max=1e12)))


def information_gain(sample: Sample) -> Ranking:
    levels = sample.codes.astype(int) * _LEVELS // (sample.codes.max(axis=0).astype(int) + 1)
    return Ranking.by_importance(mutual_info_classif(levels, sample.labels, discrete_features=True))


def forest_importance(sample: Sample) -> Ranking:
    return Ranking.by_importance(fitted_forest(sample).feature_importances_)


def recursive_elimination(sample: Sample) -> Ranking:
    """A column's share is one over its rank, so that one site's best outweighs two sites' third best."""
    if sample.codes.shape[1] == 1:
        return Ranking.by_importance(np.ones(1))
    selector = RFE(_forest(sample, trees=10), n_features_to_select=1)
    ranking = selector.fit(sample.codes[:_WRAPPED_ROWS], sample.labels[:_WRAPPED_ROWS]).ranking_
    return Ranking.by_importance((np.ptp(sample.codes, axis=0) > 0) / ranking)


def forward(sample: Sample) -> Ranking:
    """It yields a set and no order, so the F-score weighs the columns within it."""
    is_chosen = np.ones(sample.codes.shape[1], bool)
    if sample.rules.most < len(is_chosen):
        selector = SequentialFeatureSelector(
            DecisionTreeClassifier(max_depth=10, min_samples_leaf=10, random_state=sample.seed()),
            n_features_to_select=sample.rules.most,
            cv=2,
        )
        is_chosen = selector.fit(sample.codes[:_WRAPPED_ROWS], sample.labels[:_WRAPPED_ROWS]).support_
    return Ranking(
        Ranking.by_importance(is_chosen * (univariate(sample).shares + 1 / len(is_chosen))).shares, is_chosen
    )


def fitted_forest(sample: Sample) -> RandomForestClassifier:
    return _forest(sample, trees=40).fit(sample.codes, sample.labels)


def _forest(sample: Sample, trees: int) -> RandomForestClassifier:
    return RandomForestClassifier(trees, max_depth=10, min_samples_leaf=5, random_state=sample.seed())
