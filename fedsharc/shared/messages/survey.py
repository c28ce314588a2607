"""Stage 1: counts, histograms and mixtures."""

import numpy as np

from fedsharc.core.records import derived
from fedsharc.core.sums import Reply, Sum
from fedsharc.data.readers.categories import CODES
from fedsharc.data.split import PARTS
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.mixtures import Mixture
from fedsharc.shared.messages.question import Question


class _SurveyQuestion(Question):
    reusable = True

    @property
    def builds_on_the_last(self) -> bool:
        return True


class Census(_SurveyQuestion):
    """Rows in each part and class, those beyond the cap, and the training rows in which two columns differ."""

    message_type = "query.census"
    classes: int
    columns: int

    @property
    def reply(self) -> Reply:
        return {
            "rows": Sum.of_counts(len(PARTS), self.classes),
            "set_aside": Sum.of_counts(self.classes),
            "differences": Sum.of_counts(self.columns, self.columns),
        }


class Histograms(_SurveyQuestion):
    """Training rows of each class in each cell of the grid. Zeros for a class that is not asked for."""

    message_type = "query.histograms"
    asked: np.ndarray  # bool [classes]: those with enough pooled rows that a histogram is not the rows
    grid: np.ndarray  # [columns, edges]

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(len(self.asked), *self.grid.shape, mean_row=1)}


class Categories(_SurveyQuestion):
    """Training rows of each class with each code of the categorical columns. No value's name is sent."""

    message_type = "query.categories"
    asked: np.ndarray  # as for the histograms
    columns: tuple[str, ...]

    @property
    def reply(self) -> Reply:
        return {"counts": Sum.of_counts(len(self.asked), len(self.columns), CODES + 1, mean_row=1)}


class Moments(_SurveyQuestion):
    """Sums of the training values and of their squares, after scaling each column into [-1, 1]."""

    message_type = "query.moments"
    asked: np.ndarray  # the classes whose histograms gave the span
    centre: np.ndarray  # [columns]
    radius: np.ndarray

    @property
    def reply(self) -> Reply:
        columns = len(self.centre)
        return {"rows": Sum.of_counts(columns), "sum": Sum.of_reals(columns), "squares": Sum.of_reals(columns)}


class MixtureStep(Question):
    """For each component of each class's mixture: its share of the rows, their sum, and half their outer products."""

    message_type = "query.mixtures"
    consent = "mixtures"
    reusable = True
    classes: tuple[str, ...]  # the model's
    features: tuple[str, ...]
    encoding: RankEncoding
    by_class: tuple[Mixture | None, ...]
    sample_rates: tuple[float, ...]

    @property
    @derived
    def reply(self) -> Reply:
        reply, features = {}, len(self.features)
        for label, mixture in enumerate(self.by_class):
            for name, shape in (("rows", ()), ("first", (features,)), ("second", (features * (features + 1) // 2,))):
                reply[f"{name} {label}"] = Sum.of_reals(
                    len(mixture.weights) if mixture else 0, *shape, mean_row=1, fewest_bits=32
                )
        return reply
