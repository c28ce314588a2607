"""Each library's fit, at the run's size limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier

from fedsharc.core.hardware import needing_openmp
from fedsharc.core.limits import MIN_ROWS
from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.binned_rows import BinnedRows, Binning
from fedsharc.models.trees.forest import Forest
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.nodes import UNIT, Trees
from fedsharc.selection.rankers import REPEATABLE
from fedsharc.server.training.forest import forest_shape
from fedsharc.shared.settings import Settings
from fedsharc.simulations.pooled.conversion import from_lightgbm, from_scikit_learn, from_xgboost

with needing_openmp("LightGBM"):
    import lightgbm


@dataclass(frozen=True)
class PooledFit:
    rows: BinnedRows
    binning: Binning
    class_weights: np.ndarray
    settings: Settings

    @property
    def values(self) -> np.ndarray:
        return np.where(self.rows.codes == MISSING, np.float32("nan"), self.rows.codes)

    def objective(self, link: Link) -> Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]:
        """The libraries have no hierarchy of their own, so they take the loss from us."""

        def gradients(scores: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            found = link.statistics(np.ascontiguousarray(scores, float), self.rows.labels, self.class_weights)[0] / UNIT
            # Twice the Hessian, as in XGBoost's own softmax: all classes step at once.
            return -found[:, :, 2].T, np.maximum(2 * found[:, :, 1].T, 1e-12)

        return gradients


def random_forest(task: PooledFit, with_bagged_trees: bool = False) -> Forest:
    """A forest of one is a plain decision tree. Bagged trees see every feature, and take half the places."""
    binning, shape = task.binning, forest_shape(task.settings, len(task.binning.features))
    bagged, trees = shape.trees // 2 * with_bagged_trees, list[Trees]()
    for count, columns in ((shape.trees - bagged, shape.columns), (bagged, None))[: 1 + bool(bagged)]:
        forest = RandomForestClassifier(
            count,
            max_leaf_nodes=shape.leaves,
            min_samples_leaf=MIN_ROWS,
            max_features=columns,
            bootstrap=shape.trees > 1,
            random_state=(binning.seed + len(trees)) % 2**32,
        ).fit(task.values, task.rows.labels, task.class_weights[task.rows.labels])
        trees += [from_scikit_learn(tree, task.rows.codes) for tree in forest.estimators_]
    offsets = np.zeros(len(binning.classes))
    return Forest(
        features=binning.features, classes=binning.classes, bins=binning.bins, trees=Trees.join(trees), offsets=offsets
    )


def sgd_classifier(task: PooledFit) -> Linear:
    linear = Linear(sizes=task.binning.bins.sizes, layer=np.empty(0))
    fitted = SGDClassifier("log_loss", random_state=task.binning.seed)
    fitted.fit(linear.inputs(task.rows.codes), task.rows.labels, sample_weight=task.class_weights[task.rows.labels])
    layer = np.column_stack([fitted.coef_, fitted.intercept_])
    return linear.replace(layer=layer if len(layer) > 1 else np.vstack([0 * layer, layer]))


def fit_xgboost(task: PooledFit, link: Link, scores: np.ndarray, rounds: int) -> list[Trees]:
    """A tree for each class in each round, on top of `scores`."""
    with needing_openmp("XGBoost"):
        import xgboost

    settings = task.settings
    options = {"max_depth": settings.depth, "eta": settings.learning_rate, "colsample_bytree": settings.feature_share}
    options |= {"num_class": scores.shape[1], "seed": task.binning.seed, "nthread": 1, "disable_default_eval_metric": 1}
    rows = xgboost.DMatrix(task.values, task.rows.labels, base_margin=scores)
    return list(from_xgboost(xgboost.train(options, rows, rounds, obj=task.objective(link)), task.rows.codes))


def fit_lightgbm(task: PooledFit, link: Link, scores: np.ndarray, rounds: int) -> list[Trees]:
    settings = task.settings
    options = {
        "objective": task.objective(link),
        "num_class": scores.shape[1],
        "max_depth": settings.depth,
        "num_leaves": 2**settings.depth,
        "min_data_in_leaf": MIN_ROWS,
        "learning_rate": settings.learning_rate,
        "feature_fraction": settings.feature_share,
        "lambda_l2": 1,
        "seed": task.binning.seed % 2**31,
    } | REPEATABLE
    rows = lightgbm.Dataset(task.values, task.rows.labels, init_score=scores)
    return list(from_lightgbm(lightgbm.train(options, rows, rounds), task.rows.codes))
