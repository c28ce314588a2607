"""Stages 3 and 5 for a tree or a forest, and what all tree models are trained on."""

from collections.abc import Sequence

import numpy as np

from fedsharc.models.smote import smote_factors
from fedsharc.models.trees.best_first import Shape, grow_best_first
from fedsharc.models.trees.binned_rows import Binning
from fedsharc.models.trees.forest import Forest
from fedsharc.models.trees.nodes import Trees
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.trainer import Trainer, adjust_logits, class_weights
from fedsharc.shared.messages.trees import GrowForest
from fedsharc.shared.settings import Settings

_MAX_NUMBERS = 2**20  # in one reply
_USUAL_EXCHANGES = 50  # a guess, as they depend on the rows


def train_forest(state: RunState, stage: str) -> Trained:
    with state.federation.stage(stage, 0):
        binning, weights, _ = tree_inputs(state.survey, state.settings, state.features)
        return Trained(adjust_logits(state, grow_forest(state.federation, state.settings, binning, weights)), [], 0)


def tree_inputs(survey: Survey, settings: Settings, features: Sequence[str]) -> tuple[Binning, np.ndarray, np.ndarray]:
    """The binning, the weight of a row of each class, and each class's weight in all, with SMOTE's rows."""
    binning = Binning(
        features=tuple(features),
        classes=survey.classes,
        bins=survey.counted.select(survey.places(features)).coarse_bins(settings.tree_bins),
        smote_factors=smote_factors(survey.class_rows) if settings.smote else (1.0,) * len(survey.classes),
        seed=settings.training_seed,
    )
    rows = survey.class_rows * binning.smote_factors
    weights = class_weights(rows, settings.balance)
    return binning, weights, weights * rows


def forest_shape(settings: Settings, features: int) -> Shape:
    return Shape(settings.trees, settings.leaves, max(round(settings.split_share * features), 1))


def grow_forest(federation: Federation, settings: Settings, binning: Binning, weights: np.ndarray) -> Forest:
    shape, sizes, classes = forest_shape(settings, len(binning.features)), binning.bins.sizes, len(binning.classes)

    def ask(trees: Trees, asked: np.ndarray, columns: np.ndarray) -> np.ndarray:
        # Sites only route their rows, and have no use for the leaves' values.
        bare = trees.replace(value=trees.value[:, :0], rows=trees.rows[:0])
        batches = np.cumsum((sizes[columns] + 1).sum(axis=1)) * (1 + classes) // _MAX_NUMBERS
        questions = (
            GrowForest(binning=binning, growing=bare, asked=asked[own], columns=columns[own], is_bagged=shape.trees > 1)
            for own in (batches == batch for batch in np.unique(batches))
        )
        return np.concatenate([federation.total(question)["counts"] for question in questions])

    trees = grow_best_first(ask, sizes, weights, shape, np.random.default_rng(binning.seed))
    return Forest(
        features=binning.features, classes=binning.classes, bins=binning.bins, trees=trees, offsets=np.zeros(classes)
    )


trainer = Trainer(train_forest, lambda *_: _USUAL_EXCHANGES, lambda _: ["trees"])
