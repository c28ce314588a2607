"""Boosted trees as a value. The compiled loops and shap are imported only when the trees run."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import scipy

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.trees.export import add_linear, add_logits, add_scores, bin_codes, tree_ensemble
from fedsharc.models.trees.forest import Forest, OnBins
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.nodes import LEAF, Trees

BOOSTING_DEFAULTS = {"rounds": 80, "learning_rate": 0.25, "balance": 0.0, "patience": 10}
ENSEMBLE_DEFAULTS = BOOSTING_DEFAULTS | {"hierarchy": True, "balance": 0.5}


class Start(Record):
    """The scores before the first tree."""

    intercepts: np.ndarray  # float64 [classes]
    model: Forest | Linear | None = None
    link: Link = Link()

    @classmethod
    def of(cls, model: Forest | Linear | None, class_shares: np.ndarray, link: Link) -> "Start":
        return cls(intercepts=0 * class_shares if model else link.scores(class_shares[None])[0], model=model, link=link)

    def scores(self, codes: np.ndarray) -> np.ndarray:
        scores = np.tile(self.intercepts, (len(codes), 1))
        return scores + self.link.scores(self.model.from_codes(codes)) if self.model else scores


class BoostedTrees(OnBins):
    kind: Literal["boosting"] = "boosting"
    features: tuple[str, ...]
    classes: tuple[str, ...]
    bins: Bins
    start: Start
    trees: Trees  # tree t adds to the score of class t modulo the classes
    offsets: np.ndarray  # [classes], added to the logits

    @property
    def parameters(self) -> int:
        """A threshold or a value for each node, and the start's."""
        return len(self.trees.feature) + (self.start.model.parameters if self.start.model else 0)

    @property
    def shap_unit(self) -> str:
        """TreeSHAP serves only where the logits are a plain sum of trees."""
        return "probability" if self.start.model or self.start.link.benign is not None else "logits"

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        from fedsharc.models.trees.loops import add_leaf_values

        scores = self.start.scores(codes)
        add_leaf_values(scores, codes, self.trees.roots, self.trees.splits, self.trees.value)
        return scipy.special.softmax(self.start.link.logits(scores) + self.offsets, axis=1)

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        """[rows, features, classes]."""
        if self.shap_unit == "logits":
            return self._tree_shap(values)
        return super().shap_values(values, background, seeds, hardware)

    def export(self, graph: Any) -> str:
        codes, classes, start = bin_codes(graph, self.bins), len(self.classes), self.start
        ensemble = tree_ensemble(self.trees, lambda tree, node: {tree % classes: self.trees.value[node, 0]})
        scores = graph.add("Add", ensemble.add_to(graph, codes, classes), start.intercepts)
        if first := start.model:
            begun = first.export(graph, codes) if isinstance(first, Forest) else add_linear(graph, first, self.bins)
            scores = graph.add("Add", scores, add_scores(graph, start.link, begun, classes))
        return graph.add("Softmax", graph.add("Add", add_logits(graph, start.link, scores, classes), self.offsets))

    def _tree_shap(self, values: np.ndarray) -> np.ndarray:
        """Exact. The nodes' row counts take the place of a background."""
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
