"""Any model as an ONNX file."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedsharc.models.export.graph import Graph
from fedsharc.models.neural.export import add_network
from fedsharc.models.spec import Model
from fedsharc.models.trees.export import add_boosting, add_forest

_EXPORTERS: dict[str, Callable[[Graph, Any], str]] = {
    "network": add_network,
    "boosting": add_boosting,
    "forest": add_forest,
}


def to_onnx(model: Model, categorical: Mapping[str, Sequence[str]] | None = None) -> bytes:
    """Its metadata names the features, the classes and the listed values of the `categorical` features."""
    listed = {name: values for name, values in (categorical or {}).items() if name in model.features}
    described = {"features": model.features, "classes": model.classes, "categorical": listed}
    graph = Graph()
    probabilities = _EXPORTERS[model.kind](graph, model)
    metadata = {key: json.dumps(value) for key, value in described.items()}
    return graph.finish(probabilities, len(model.features), len(model.classes), metadata)
