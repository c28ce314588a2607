"""Between the trees' scores, one for each class, and probabilities."""

import numpy as np

from fedsharc.core.deferred import scipy
from fedsharc.core.records import Record

TINY = 1e-6  # keeps a start's logarithm finite


class Link(Record):
    """A softmax; or the benign-first hierarchy, in which the benign class's score tells it from all attacks, and each
    attack's tells it from the other attacks."""

    benign: int | None = None  # None: a softmax

    def rivals(self, classes: int) -> np.ndarray:
        """[classes, classes]: in each column, the classes that its score is set against in the hierarchy."""
        rivals = 1 - np.eye(classes)
        rivals[self.benign] = 0
        return rivals

    def scores(self, probabilities: np.ndarray) -> np.ndarray:
        floored = probabilities + TINY
        return np.log(floored if self.benign is None else floored / (floored @ self.rivals(floored.shape[1])))

    def logits(self, scores: np.ndarray) -> np.ndarray:
        if self.benign is None:
            return scores
        own, is_benign = scipy.special.log_expit(scores), np.arange(scores.shape[1]) == self.benign
        attacks = scipy.special.log_softmax(np.where(is_benign, -np.inf, own), axis=1)
        return np.where(is_benign, own, attacks + scipy.special.log_expit(-scores[:, is_benign]))

    def statistics(
        self, scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, step: int = 1
    ) -> tuple[np.ndarray, int]:
        """What the grower needs of each row, and the loss."""
        from fedsharc.models.trees.losses import hierarchy_statistics, softmax_statistics

        if self.benign is None:
            return softmax_statistics(scores, labels, class_weights, step)
        return hierarchy_statistics(scores, labels, class_weights, self.benign, step)
