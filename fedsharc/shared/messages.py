"""Everything that can leave a site.

A site answers a `Question` with the int64 arrays that its `reply` lists, and the coordinator uses only
their totals. Every site answers for every class, with zeros where it has none. The exceptions come last:
the greeting, and `Disclosure`s, whose replies the coordinator reads one by one.

"Classes" are all those of the task; a model's classes are those that have training rows somewhere.
"""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from fedsharc.shared.data.split import PARTS, Part
from fedsharc.shared.hardware import Hardware
from fedsharc.shared.histograms import Bins
from fedsharc.shared.metrics import tally_reply
from fedsharc.shared.models.model import Model
from fedsharc.shared.models.network import Network
from fedsharc.shared.models.work import LocalWork
from fedsharc.shared.records import Record
from fedsharc.shared.sums import Reply, Sum

_LARGEST_STEP = 2**10  # of one weight in one round; anything larger has diverged
_LARGEST_LOSS = 2**14


class Question(Record):
    message_type: ClassVar[str]  # Flower's "category.action"

    @property
    @abstractmethod
    def reply(self) -> Reply: ...


class Census(Question):
    """Rows in each part and class, and the training rows in which each pair of columns differs."""

    message_type = "query.census"
    classes: int
    columns: int

    @property
    def reply(self) -> Reply:
        return {
            "rows": Sum.of_counts(len(PARTS), self.classes),
            "differences": Sum.of_counts(self.columns, self.columns),
        }


class Histograms(Question):
    """Training rows of each class in each cell of the grid."""

    message_type = "query.histograms"
    classes: int
    grid: np.ndarray  # [columns, edges]

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(self.classes, *self.grid.shape)}


class Moments(Question):
    """Sums of the training values and of their squares, after scaling each column into [-1, 1]."""

    message_type = "query.moments"
    centre: np.ndarray  # [columns]
    radius: np.ndarray

    @property
    def reply(self) -> Reply:
        columns = len(self.centre)
        return {"rows": Sum.of_counts(columns), "sum": Sum.of_reals(columns), "squares": Sum.of_reals(columns)}


class Vote(Question):
    """Each feature's share of each class's importance, weighted by the site's rows of that class."""

    message_type = "query.vote"
    classes: tuple[str, ...]  # the model's
    features: tuple[str, ...]
    bins: Bins
    boruta_alpha: float
    seed: int

    @property
    def reply(self) -> Reply:
        return {
            "weighted_shares": Sum.of_reals(len(self.classes), len(self.features)),
            "voters": Sum.of_counts(len(self.classes)),
            "confirmations": Sum.of_counts(len(self.features)),
            "abstained": Sum.of_counts(1),
        }


class TrainNetwork(Question):
    """The change that local training makes to the weights, times the site's training rows.

    The network is scored on the validation rows as it arrived, which saves an exchange each round.
    """

    message_type = "train.network"
    classes: int
    network: Network
    work: LocalWork
    seed: int
    round: int

    @property
    def reply(self) -> Reply:
        return {
            "update": Sum.of_reals(self.network.parameters, per_row=_LARGEST_STEP),
            "rows": Sum.of_counts(1),
            "training_loss": Sum.of_reals(1, per_row=_LARGEST_LOSS),
            "validation_loss": Sum.of_reals(1, per_row=_LARGEST_LOSS),
            "validation_confusion": Sum.of_counts(self.classes, self.classes),
            "smote_skipped": Sum.of_counts(len(self.network.classes)),
        }


class Explain(Question):
    """Sums of SHAP values over a sample of the training rows, by the row's true class."""

    message_type = "query.explain"
    model: Model
    background: np.ndarray  # made-up rows [rows, features], drawn from the pooled histograms
    sample_rates: tuple[float, ...]  # for each of the model's classes
    seed: int

    @property
    def reply(self) -> Reply:
        shape = len(self.model.classes), len(self.model.features)
        return {
            "rows": Sum.of_counts(shape[0]),
            "absolute_all_outputs": Sum.of_reals(*shape, per_row=64),
            "absolute_own_output": Sum.of_reals(*shape, per_row=64),
            "signed_own_output": Sum.of_reals(*shape, per_row=64),
        }


class Evaluate(Question):
    """The confusion matrix, binned scores and squared error of a model on one part of the rows."""

    message_type = "evaluate.model"
    classes: int
    model: Model
    part: Part

    @property
    def reply(self) -> Reply:
        return tally_reply(self.classes)


class Disclosure(Question):
    """A question whose replies are read one site at a time."""


class SiteScores(Disclosure):
    """The site's own class counts and test confusion matrix, for the report's panels on sites."""

    message_type = "evaluate.site"
    classes: int
    model: Model

    @property
    def reply(self) -> Reply:
        return {"training_rows": Sum.of_counts(self.classes), "confusion": Sum.of_counts(self.classes, self.classes)}


class Greeting(Record):
    """A site's first message. Its classes are those of the task, not those that it holds."""

    message_type: ClassVar[str] = "query.greeting"
    site: str
    version: str
    layout: str
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    hardware: Hardware


QUESTIONS: tuple[type[Question], ...] = (Census, Histograms, Moments, Vote, TrainNetwork, Explain, Evaluate, SiteScores)
