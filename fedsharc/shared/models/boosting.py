"""Boosted trees as a value. The compiled loops and shap are imported only when the trees run."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from fedsharc.shared.hardware import Hardware
from fedsharc.shared.histograms import MISSING, Bins
from fedsharc.shared.records import Record
from fedsharc.shared.trees.nodes import LEAF, Trees


class BoostedTrees(Record):
    shap_unit: ClassVar[str] = "logits"

    kind: Literal["boosting"] = "boosting"
    features: tuple[str, ...]
    classes: tuple[str, ...]
    bins: Bins
    intercepts: np.ndarray  # float64 [classes]
    trees: Trees  # tree t adds to the logit of class t modulo the classes

    @property
    def parameters(self) -> int:
        """A threshold or a value for each node."""
        return len(self.trees.feature)

    def shifted(self, offsets: np.ndarray) -> "BoostedTrees":
        return self.replace(intercepts=self.intercepts + offsets)

    def logits(self, values: np.ndarray) -> np.ndarray:
        from fedsharc.shared.trees.loops import add_leaf_values

        logits = np.tile(self.intercepts, (len(values), 1))
        add_leaf_values(logits, self.bins.codes(values), self.trees.roots, self.trees.splits, self.trees.value)
        return logits

    def probabilities(self, values: np.ndarray, hardware: Hardware) -> np.ndarray:
        """float32 [rows, classes] for raw feature values [rows, features]."""
        from scipy.special import softmax

        return softmax(self.logits(values), axis=1).astype(np.float32)

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        """Exact TreeSHAP [rows, features, classes]. The nodes' row counts take the place of a background."""
        import shap

        shap_values = np.zeros((*values.shape, len(self.classes)))
        codes = self.bins.codes(values)
        inputs = np.where(codes == MISSING, np.nan, codes)
        for label in range(len(self.classes)) if len(values) else ():
            trees = [self._for_shap(root) for root in self.trees.roots[label :: len(self.classes)]]
            explainer = shap.TreeExplainer({"trees": trees}, feature_perturbation="tree_path_dependent")
            shap_values[:, :, label] = explainer.shap_values(inputs, check_additivity=False)
        return shap_values

    def _for_shap(self, root: int) -> dict[str, Any]:
        """One tree in the form that shap takes, with its nodes numbered from 0."""
        trees, nodes, lefts = self.trees, [root], []
        for node in nodes:
            lefts.append(-1 if trees.feature[node] == LEAF else len(nodes))
            nodes += [] if trees.feature[node] == LEAF else [trees.left[node], trees.left[node] + 1]
        left = np.array(lefts)
        right = np.where(left < 0, -1, left + 1)
        return {
            "children_left": left,
            "children_right": right,
            "children_default": np.where(trees.missing_left[nodes], left, right),
            "features": trees.feature[nodes],
            "thresholds": trees.threshold[nodes] + 0.5,
            "values": trees.value[nodes].astype(np.float64),
            "node_sample_weight": trees.rows[nodes].astype(np.float64),
        }
