"""The tree models as graph nodes."""

from collections.abc import Callable, Mapping

import numpy as np

from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.export.graph import Ensemble, Graph
from fedsharc.models.export.inputs import look_up
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.models.trees.forest import FLOOR, Forest
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import TINY, Link
from fedsharc.models.trees.nodes import LEAF, Trees


def add_forest(graph: Graph, forest: Forest, codes: str = "") -> str:
    def shares(_: int, node: int) -> dict[int, float]:
        return {label: share / len(forest.trees.roots) for label, share in enumerate(forest.trees.value[node]) if share}

    mean = _ensemble(forest.trees, shares).add_to(graph, codes or _codes(graph, forest.bins), len(forest.classes))
    return graph.add("Softmax", graph.add("Add", graph.add("Log", graph.add("Add", mean, FLOOR)), forest.offsets))


def add_boosting(graph: Graph, model: BoostedTrees) -> str:
    codes, classes, start = _codes(graph, model.bins), len(model.classes), model.start
    ensemble = _ensemble(model.trees, lambda tree, node: {tree % classes: model.trees.value[node, 0]})
    scores = graph.add("Add", ensemble.add_to(graph, codes, classes), start.intercepts)
    if first := start.model:
        begun = add_forest(graph, first, codes) if isinstance(first, Forest) else _linear(graph, first, model.bins)
        scores = graph.add("Add", scores, _scores(graph, start.link, begun, classes))
    return graph.add("Softmax", graph.add("Add", _logits(graph, start.link, scores, classes), model.offsets))


def _codes(graph: Graph, bins: Bins) -> str:
    return look_up(graph, bins, np.tile(np.append(np.arange(MISSING), np.nan), (len(bins.cuts), 1)))


def _linear(graph: Graph, linear: Linear, bins: Bins) -> str:
    inputs = look_up(graph, bins, linear.table)
    return graph.add("Softmax", graph.add("Gemm", inputs, linear.layer[:, :-1].T, linear.layer[:, -1]))


def _scores(graph: Graph, link: Link, probabilities: str, classes: int) -> str:
    """As `Link.scores`."""
    odds = graph.add("Add", probabilities, TINY)
    if link.benign is not None:
        odds = graph.add("Div", odds, graph.add("MatMul", odds, link.rivals(classes)))
    return graph.add("Log", odds)


def _logits(graph: Graph, link: Link, scores: str, classes: int) -> str:
    """As `Link.logits`."""
    if link.benign is None:
        return scores
    own, is_benign = (
        graph.add("Neg", graph.add("Softplus", graph.add("Neg", scores))),
        np.arange(classes) == link.benign,
    )
    among_attacks = graph.add("LogSoftmax", graph.add("Where", is_benign, -1e9, own))
    not_benign = graph.add("Softplus", graph.add("Gather", scores, [link.benign], axis=1))
    return graph.add("Where", is_benign, own, graph.add("Sub", among_attacks, not_benign))


def _ensemble(trees: Trees, leaf_values: Callable[[int, int], Mapping[int, float]]) -> Ensemble:
    """`leaf_values` takes a tree and a node."""
    ensemble, (feature, threshold, missing_left, left) = Ensemble(), (each.tolist() for each in trees.splits)
    for tree, root in enumerate(trees.roots.tolist()):
        nodes = [root]
        for number, node in enumerate(nodes):
            if feature[node] == LEAF:
                ensemble.leaf(tree, number, leaf_values(tree, node))
            else:
                children = len(nodes), len(nodes) + 1
                ensemble.branch(tree, number, feature[node], threshold[node] + 0.5, children, missing_left[node])
                nodes += [left[node], left[node] + 1]
    return ensemble
