"""A tree or a random forest as a value. The compiled loops are imported only when the trees run."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import scipy

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.features.histograms import Bins
from fedsharc.models.trees.nodes import Trees

FLOOR = 1e-3  # added to each class's share, since a leaf that has no row of a class does not rule it out


class Forest(Record):
    shap_unit: ClassVar[str] = "probability"

    kind: Literal["forest"] = "forest"
    features: tuple[str, ...]
    classes: tuple[str, ...]
    bins: Bins
    trees: Trees  # a leaf holds each class's share
    offsets: np.ndarray  # [classes], added to the logits

    @property
    def parameters(self) -> int:
        """A threshold for each split, and a share of each class for each leaf."""
        leaves = self.trees.leaves
        return len(self.trees.feature) - leaves + leaves * len(self.classes)

    def shifted(self, offsets: np.ndarray) -> "Forest":
        return self.replace(offsets=self.offsets + offsets)

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        from fedsharc.models.trees.loops import mean_leaf_values

        shares = mean_leaf_values(codes, self.trees.roots, self.trees.splits, self.trees.value)
        return scipy.special.softmax(np.log(shares + FLOOR) + self.offsets, axis=1)

    def probabilities(self, values: np.ndarray, hardware: Hardware) -> np.ndarray:
        """float32 [rows, classes] for raw feature values [rows, features]."""
        return self.from_codes(self.bins.codes(values)).astype(np.float32)

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        return permutation_shap(self.from_codes, self.bins.codes(values), self.bins.codes(background), seeds)
