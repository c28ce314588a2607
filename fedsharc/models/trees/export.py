"""The parts of the tree models, as ONNX nodes."""

from collections.abc import Callable, Mapping

import numpy as np

from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.export.graph import Ensemble, Graph
from fedsharc.models.export.inputs import look_up
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import TINY, Link
from fedsharc.models.trees.nodes import LEAF, Trees


def bin_codes(graph: Graph, bins: Bins) -> str:
    return look_up(graph, bins, np.tile(np.append(np.arange(MISSING), np.nan), (len(bins.cuts), 1)))


def add_linear(graph: Graph, linear: Linear, bins: Bins) -> str:
    inputs = look_up(graph, bins, linear.table)
    return graph.add("Softmax", graph.add("Gemm", inputs, linear.layer[:, :-1].T, linear.layer[:, -1]))


def add_scores(graph: Graph, link: Link, probabilities: str, classes: int) -> str:
    """As `Link.scores`."""
    odds = graph.add("Add", probabilities, TINY)
    if link.benign is not None:
        odds = graph.add("Div", odds, graph.add("MatMul", odds, link.rivals(classes)))
    return graph.add("Log", odds)


def add_logits(graph: Graph, link: Link, scores: str, classes: int) -> str:
    """As `Link.logits`."""
    if link.benign is None:
        return scores
    own = graph.add("Neg", graph.add("Softplus", graph.add("Neg", scores)))
    is_benign = np.arange(classes) == link.benign
    among_attacks = graph.add("LogSoftmax", graph.add("Where", is_benign, -1e9, own))
    not_benign = graph.add("Softplus", graph.add("Gather", scores, [link.benign], axis=1))
    return graph.add("Where", is_benign, own, graph.add("Sub", among_attacks, not_benign))


def tree_ensemble(trees: Trees, leaf_values: Callable[[int, int], Mapping[int, float]]) -> Ensemble:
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
