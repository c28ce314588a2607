"""A random forest's impurity importance."""

from fedsharc.selection.rankers import fitted_forest
from fedsharc.selection.selector import Ranking, Sample, Selector


def forest_importance(sample: Sample) -> Ranking:
    return Ranking.by_importance(fitted_forest(sample).feature_importances_)


selector = Selector(forest_importance, "ranked the features by a random forest's importances")
