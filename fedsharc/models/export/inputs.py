"""The encodings, as graph nodes."""

from itertools import count

import numpy as np

from fedsharc.data.readers.categories import CODES
from fedsharc.features.category_encoder import NO_PLACE, CategoryEncoder
from fedsharc.features.encoding import MAX_Z_SCORE, Encoding, RankEncoding
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.export.graph import INPUT, Ensemble, Graph

_INT64 = 7  # ONNX's number for that type


def look_up(graph: Graph, bins: Bins, table: np.ndarray) -> str:
    """`table[feature, code]` for each value. ONNX has no binary search, so each feature gets a balanced tree."""
    ensemble = Ensemble()
    for feature, (cuts, size, entries) in enumerate(zip(bins.cuts, bins.sizes, table, strict=True)):
        changes = np.flatnonzero(np.diff(entries[:size]))
        # The outer steps are for infinite values, which count as missing. NaN is below nothing, so it goes last.
        edges = [float(np.finfo(np.float32).min), *cuts[changes], np.inf]
        _add_steps(ensemble, feature, edges, [entries[MISSING], *entries[[0, *(changes + 1)]], entries[MISSING]])
    return ensemble.add_to(graph, _placed(graph, bins.orders), len(table))


def add_encoding(graph: Graph, encoding: Encoding) -> str:
    if isinstance(encoding, RankEncoding):
        return look_up(graph, encoding.bins, encoding.ranks)
    values = _placed(graph, encoding.orders)
    # In float32, a mean of 1e9 would swallow a deviation of 10, so its remainder comes off separately.
    mean = encoding.mean.astype(np.float32)
    centred = graph.add("Sub", graph.add("Sub", values, mean), encoding.mean - mean)
    scores = graph.add("Clip", graph.add("Div", centred, encoding.deviation), -MAX_Z_SCORE, MAX_Z_SCORE)
    return graph.add("Where", _is_finite(graph, values), scores, 0.0)


def _add_steps(ensemble: Ensemble, feature: int, edges: list[float], levels: list[float]) -> None:
    numbers = count(1)

    def add(node: int, first: int, last: int) -> None:
        if first == last:
            return ensemble.leaf(feature, node, {feature: levels[first]})
        middle, children = (first + last) // 2, (next(numbers), next(numbers))
        ensemble.branch(feature, node, feature, edges[middle], children)
        add(children[0], first, middle)
        return add(children[1], middle + 1, last)

    add(0, 0, len(edges))


def _placed(graph: Graph, orders: CategoryEncoder) -> str:
    """As `CategoryEncoder.apply`."""
    is_ordered = np.array([places is not None for places in orders.places])
    if not is_ordered.any():
        return INPUT
    table = np.array([np.zeros(CODES) if places is None else places for places in orders.places], np.float32)
    table[table == NO_PLACE] = np.nan
    applies = graph.add("And", is_ordered, _is_finite(graph, INPUT))
    codes = graph.add("Where", applies, graph.add("Clip", INPUT, 0.0, CODES - 1.0), 0.0)
    cells = graph.add("Add", graph.add("Cast", codes, to=_INT64), CODES * np.arange(len(table)))
    return graph.add("Where", applies, graph.add("Gather", table.ravel(), cells), INPUT)


def _is_finite(graph: Graph, values: str) -> str:
    return graph.add("Less", graph.add("Abs", values), np.inf)
