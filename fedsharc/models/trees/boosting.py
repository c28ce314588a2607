"""Boosted trees as a value. The compiled loops and shap are imported only when the trees run."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fedsharc.core.deferred import scipy
from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record, optional
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.export.inputs import look_up
from fedsharc.models.trees.export import add_linear, add_logits, add_scores, bin_codes, tree_ensemble
from fedsharc.models.trees.forest import Forest, OnBins
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.nodes import LEAF, Trees
from fedsharc.models.trees.oblivious import ObliviousTrees

BOOSTING_DEFAULTS = {"rounds": 50, "learning_rate": 0.3, "balance": 0.0, "patience": 10}
ENSEMBLE_DEFAULTS = BOOSTING_DEFAULTS | {"rounds": 80, "learning_rate": 0.25, "hierarchy": True, "balance": 0.5}


class Start(Record):
    """The scores before the first tree."""

    intercepts: np.ndarray  # float64 [classes]
    model: Forest | Linear | None = None
    link: Link = Link()
    trees: Trees | None = optional(None)  # those of an earlier model, while sites update it
    oblivious: ObliviousTrees | None = optional(None)  # all that a private model has

    @classmethod
    def of(cls, model: Forest | Linear | None, class_shares: np.ndarray, link: Link) -> "Start":
        return cls(intercepts=0 * class_shares if model else link.scores(class_shares[None])[0], model=model, link=link)

    def scores(self, codes: np.ndarray) -> np.ndarray:
        scores = np.tile(self.intercepts, (len(codes), 1))
        if self.oblivious:
            self.oblivious.add_to(scores, codes)
        if self.trees:
            _add_trees(scores, codes, self.trees)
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
        if oblivious := self.start.oblivious:
            return oblivious.thresholds.size + oblivious.values.size
        return len(self.trees.feature) + (self.start.model.parameters if self.start.model else 0)

    @property
    def shap_unit(self) -> str:
        """TreeSHAP serves only where the logits are a plain sum of trees."""
        return (
            "probability"
            if self.start.model or self.start.oblivious or self.start.link.benign is not None
            else "logits"
        )

    def scores(self, codes: np.ndarray) -> np.ndarray:
        _add_trees(scores := self.start.scores(codes), codes, self.trees)
        return scores

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(self.start.link.logits(self.scores(codes)) + self.offsets, axis=1)

    def with_classes(self, classes: Sequence[str]) -> "BoostedTrees":
        """Of a plain sum of trees. A class that it lacks gets trees of one leaf, and the lowest intercept."""
        own = [self.classes.index(name) if name in self.classes else -1 for name in classes]
        trees = Trees.join([self.trees, Trees.stumps(1).replace(rows=np.ones(1, np.int64))])
        roots = np.pad(
            self.trees.roots.reshape(-1, len(self.classes)), ((0, 0), (0, 1)), constant_values=trees.roots[-1]
        )
        intercepts = self.start.intercepts + self.offsets
        return self.replace(
            classes=tuple(classes),
            start=Start(intercepts=np.append(intercepts, intercepts.min())[own]),
            trees=trees.replace(roots=roots[:, own].ravel()).pruned(),
            offsets=np.zeros(len(classes)),
        )

    def on_bins(self, features: Sequence[str], bins: Bins) -> "BoostedTrees":
        """The same model on bins that have its columns first, and all its cuts."""
        threshold, splits = self.trees.threshold.copy(), self.trees.feature
        for column, own in enumerate(self.bins.cuts):
            places = np.searchsorted(bins.cuts[column], np.append(own, np.inf))
            threshold[splits == column] = places[threshold[splits == column]]
        return self.replace(features=tuple(features), bins=bins, trees=self.trees.replace(threshold=threshold))

    def restricted(self, features: Sequence[str]) -> "BoostedTrees":
        """Of a plain sum of trees, on some of its features. A node that splits on another one becomes a leaf."""
        kept, places = list(map(self.features.index, features)), np.full(len(self.features) + 1, LEAF, np.int32)
        places[kept] = np.arange(len(kept))
        trees = self.trees.replace(feature=places[self.trees.feature]).pruned()
        return self.replace(
            features=tuple(features), bins=self.bins.select(kept), trees=trees, offsets=0 * self.offsets
        )

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        """[rows, features, classes]."""
        if self.shap_unit == "logits":
            return self._tree_shap(values)
        return super().shap_values(values, background, seeds, hardware)

    def export(self, graph: Any) -> str:
        if oblivious := self.start.oblivious:
            codes = look_up(graph, self.bins, np.tile(np.arange(MISSING + 1.0), (len(self.features), 1)))
            return graph.add(
                "Softmax", graph.add("Add", oblivious.export(graph, codes), self.start.intercepts + self.offsets)
            )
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


def _add_trees(scores: np.ndarray, codes: np.ndarray, trees: Trees) -> None:
    from fedsharc.models.trees.loops import add_leaf_values

    add_leaf_values(scores, codes, trees.roots, trees.splits, trees.value)
