"""Trees as graph nodes."""

import numpy as np

from fedsharc.shared.export.graph import Ensemble, Graph
from fedsharc.shared.export.inputs import look_up
from fedsharc.shared.histograms import MISSING
from fedsharc.shared.models.boosting import BoostedTrees
from fedsharc.shared.trees.nodes import LEAF, Trees


def add_boosting(graph: Graph, model: BoostedTrees) -> str:
    table = np.tile(np.append(np.arange(MISSING), np.nan), (len(model.features), 1))
    sums = _leaf_sums(graph, look_up(graph, model.bins, table), model.trees, len(model.classes))
    return graph.add("Softmax", graph.add("Add", sums, model.intercepts))


def _leaf_sums(graph: Graph, codes: str, trees: Trees, outputs: int) -> str:
    """As `add_leaf_values`."""
    ensemble, (feature, threshold, missing_left, left) = Ensemble(), (each.tolist() for each in trees.splits)
    for tree, root in enumerate(trees.roots.tolist()):
        nodes = [root]
        for number, node in enumerate(nodes):
            if feature[node] == LEAF:
                ensemble.leaf(tree, number, {tree % outputs: trees.value[node, 0]})
            else:
                children = len(nodes), len(nodes) + 1
                ensemble.branch(tree, number, feature[node], threshold[node] + 0.5, children, missing_left[node])
                nodes += [left[node], left[node] + 1]
    return ensemble.add_to(graph, codes, outputs)
