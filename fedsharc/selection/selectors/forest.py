"""A random forest's impurity importance."""

from fedsharc.selection.rankers import fitted_forest
from fedsharc.selection.selector import Ranking, Selector

selector = Selector(
    lambda sample: Ranking.by_importance(fitted_forest(sample).feature_importances_),
    "ranked the features by a random forest's importances",
)
