"""Stages 4 and 6: SHAP sums and scores."""

import numpy as np

from fedsharc.core.sums import Reply, Sum
from fedsharc.data.split import Part
from fedsharc.evaluation.metrics import tally_reply
from fedsharc.evaluation.shap_values import SHAP_SUMS
from fedsharc.models.spec import AnyModel
from fedsharc.shared.messages.question import Disclosure, Question


class ShiftedScores(Question):
    """The validation confusion matrix for each of several shifts of the logits."""

    message_type = "evaluate.shifts"
    classes: int
    model: AnyModel
    offsets: np.ndarray  # [shifts, the model's classes]

    @property
    def reply(self) -> Reply:
        return {"confusions": Sum.of_counts(len(self.offsets), self.classes, self.classes)}


class Explain(Question):
    """Sums of SHAP values over a sample of the training rows, by the row's true class."""

    message_type = "query.explain"
    consent = "explanations"
    model: AnyModel
    background: np.ndarray  # made-up rows [rows, features], drawn from the pooled histograms
    sample_rates: tuple[float, ...]  # for each of the model's classes
    seed: int

    @property
    def reply(self) -> Reply:
        shape = len(self.model.classes), len(self.model.features)
        return {"rows": Sum.of_counts(shape[0])} | dict.fromkeys(SHAP_SUMS, Sum.of_reals(*shape, per_row=64))


class Evaluate(Question):
    """The confusion matrix, binned scores and squared error of a model on one part of the rows."""

    message_type = "evaluate.model"
    classes: int
    model: AnyModel
    part: Part

    @property
    def reply(self) -> Reply:
        return tally_reply(self.classes)


class SiteScores(Disclosure):
    """The site's own class counts and test confusion matrix, for the report's panels on sites."""

    message_type = "evaluate.site"
    consent = "own_scores"
    classes: int
    model: AnyModel

    @property
    def reply(self) -> Reply:
        return {"training_rows": Sum.of_counts(self.classes), "confusion": Sum.of_counts(self.classes, self.classes)}
