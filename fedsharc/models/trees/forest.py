"""A tree or a random forest as a value. The compiled loops are imported only when the trees run."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from fedsharc.core.deferred import scipy
from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.histograms import Bins
from fedsharc.models.trees.export import bin_codes, tree_ensemble
from fedsharc.models.trees.nodes import Trees

FLOOR = 1e-3  # added to each class's share, since a leaf that has no row of a class does not rule it out


class OnBins(Record):
    """What the tree models have in common, given their `bins`, their `offsets` and `from_codes`."""

    @property
    def categories(self: Any) -> CategoryEncoder:
        return self.bins.orders

    def shifted(self: Any, offsets: np.ndarray) -> Any:
        return self.replace(offsets=self.offsets + offsets)

    def probabilities(self: Any, values: np.ndarray, hardware: Hardware) -> np.ndarray:
        return self.from_codes(self.bins.codes(values)).astype(np.float32)

    def shap_values(
        self: Any, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        return permutation_shap(self.from_codes, self.bins.codes(values), self.bins.codes(background), seeds)


class Forest(OnBins):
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

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        from fedsharc.models.trees.loops import mean_leaf_values

        shares = mean_leaf_values(codes, self.trees.roots, self.trees.splits, self.trees.value)
        return scipy.special.softmax(np.log(shares + FLOOR) + self.offsets, axis=1)

    def export(self, graph: Any, codes: str = "") -> str:
        def shares(_: int, node: int) -> dict[int, float]:
            return {label: share / len(self.trees.roots) for label, share in enumerate(self.trees.value[node]) if share}

        mean = tree_ensemble(self.trees, shares).add_to(graph, codes or bin_codes(graph, self.bins), len(self.classes))
        return graph.add("Softmax", graph.add("Add", graph.add("Log", graph.add("Add", mean, FLOOR)), self.offsets))
