"""Stages 3 and 5 for the tree models."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedsharc.core.records import derived
from fedsharc.core.sums import Reply, Sum
from fedsharc.models.trees.binned_rows import Binning
from fedsharc.models.trees.boosting import Start
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.loops import are_trees, are_within
from fedsharc.models.trees.nodes import UNIT, Trees, bin_starts
from fedsharc.shared.messages.question import MAX_STEP, Question, newton_reply


class LinearStep(Question):
    """The same for a linear classifier."""

    message_type = "train.linear"
    binning: Binning
    linear: Linear
    class_weights: np.ndarray

    @property
    def reply(self) -> Reply:
        return newton_reply(self.linear.layer)


class _Growing(Question):
    consent = "trees"
    binning: Binning
    growing: Trees
    asked: np.ndarray  # leaves of `growing`
    columns: np.ndarray  # indices into the features

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        features = len(self.binning.features)
        if not all(are_trees(trees.roots, trees.splits, features) for trees in self._followed_trees()):
            raise ValueError("these are no trees over the features")
        if not (are_within(self.columns, features) and are_within(self.asked, len(self.growing.feature))):
            raise ValueError("a column or a leaf that is asked for does not exist")
        return self

    def _followed_trees(self) -> tuple[Trees, ...]:
        return (self.growing,)

    @property
    def opens_round(self) -> bool:
        return len(self.growing.feature) == len(self.growing.roots) and self.asked[0] == 0

    @property
    def builds_on_the_last(self) -> bool:
        return not self.opens_round

    @property
    @derived
    def starts(self) -> np.ndarray:
        return bin_starts(self.binning.bins.sizes[self.columns.ravel()])


class GrowForest(_Growing):
    """For some leaves: the rows, and those of each class, in each bin of the leaf's own columns."""

    message_type = "train.forest"
    is_bagged: bool  # each tree counts a row a Poisson number of times, by its hash

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(int(self.starts[-1]), 1 + len(self.binning.classes))}


class GrowLevel(_Growing):
    """For some leaves of boosted trees: rows, Hessians and gradients in each bin of each column.

    The question that opens a round brings the last round's trees, and also asks for the losses and the
    validation confusion matrix.
    """

    message_type = "train.trees"
    training: str
    classes: int
    class_weights: np.ndarray
    step: int = Field(ge=1, le=UNIT)  # the units that count as one in a row's gradient and Hessian
    round: int
    start: Start | None  # in the first question, and for a site that is behind
    finished: tuple[Trees, ...]  # those of the latest rounds; of all, for a site that is behind

    def _followed_trees(self) -> tuple[Trees, ...]:
        return self.growing, *self.finished

    def identity(self) -> str:
        return self.replace(start=None, finished=()).fingerprint()

    @property
    @derived
    def reply(self) -> Reply:
        # Sites round each row to integers themselves, so these need no further scale.
        histograms = Sum((len(self.asked), int(self.starts[-1]), 3), per_row=UNIT, mean_row=UNIT // self.step)
        if not self.opens_round:
            return {"histograms": histograms}
        return {
            "histograms": histograms,
            "losses": Sum((2,), per_row=UNIT * MAX_STEP),
            "validation_confusion": Sum.of_counts(self.classes, self.classes),
        }
