"""A network as a value: what travels in a question and what a model folder stores.

PyTorch is imported only when a network runs, so that commands which run none start quickly.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Arrays, Record
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.encoding import Encoding
from fedsharc.models.export.inputs import add_encoding
from fedsharc.models.neural.architecture import Architecture, CatalogArchitecture
from fedsharc.models.spec import ModelSpec


def network_spec(title: str, build: Callable[[int, int], Any] | None = None, **changes: Any) -> ModelSpec:
    """The CNN-Attention-GRU with `changes` to its `Architecture`; or the `nn.Module` that `build` returns.

    `build` takes the numbers of features and classes. Its module turns [rows, features] into logits [rows, classes].
    """
    return ModelSpec(title, Network, ("network",), variant={"build": build} if build else changes)


class Network(Record):
    shap_unit: ClassVar[str] = "probability"

    kind: Literal["network"] = "network"
    features: tuple[str, ...]
    classes: tuple[str, ...]
    encoding: Encoding
    architecture: Architecture | CatalogArchitecture
    weights: Arrays  # float32, under PyTorch's parameter names

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @property
    def categories(self) -> CategoryEncoder:
        return self.encoding.orders

    def vector(self) -> np.ndarray:
        """All weights as one vector, in name order."""
        return np.concatenate([self.weights[name].ravel() for name in sorted(self.weights)])

    def with_vector(self, vector: np.ndarray) -> "Network":
        names = sorted(self.weights)
        pieces = np.split(vector.astype(np.float32), np.cumsum([self.weights[name].size for name in names])[:-1])
        return self.replace(
            weights={name: piece.reshape(self.weights[name].shape) for name, piece in zip(names, pieces, strict=True)}
        )

    @property
    def last_layer(self) -> np.ndarray:
        """float64 [classes, units + 1], with the bias last."""
        return np.column_stack([self.weights["output.weight"], self.weights["output.bias"]]).astype(np.float64)

    def with_last_layer(self, layer: np.ndarray) -> "Network":
        layer = layer.astype(np.float32)
        return self.replace(weights=self.weights | {"output.weight": layer[:, :-1], "output.bias": layer[:, -1]})

    def shifted(self, offsets: np.ndarray) -> "Network":
        """With `offsets` added to the logits."""
        bias = (self.weights["output.bias"] + offsets).astype(np.float32)
        return self.replace(weights=self.weights | {"output.bias": bias})

    def restricted(self, features: Sequence[str]) -> "Network":
        """The network on some of its features, with all that it learned about those."""
        kept, weights = [self.features.index(name) for name in features], dict(self.weights)
        assert isinstance(self.architecture, Architecture)
        if "tables.steps" in weights:
            weights["tables.steps"] = weights["tables.steps"][kept]
        if "direct.weight" in weights:
            by_feature = weights["direct.weight"].reshape(self.architecture.direct, len(self.features), -1)
            weights["direct.weight"] = by_feature[:, kept].reshape(self.architecture.direct, -1)
        shape = self.architecture.replace(features=len(kept))
        if dropped := self.architecture.read - shape.read:
            # Without a GRU, the dense layer has inputs for each position, and the last ones are gone.
            weights["dense.weight"] = np.delete(weights["dense.weight"], shape.read + np.arange(dropped), axis=1)
        return self.replace(
            features=tuple(features), encoding=self.encoding.select(kept), architecture=shape, weights=weights
        )

    def probabilities(self, values: np.ndarray, hardware: Hardware) -> np.ndarray:
        """float32 [rows, classes] for raw feature values [rows, features]."""
        from fedsharc.models.neural.runtime import load_module, predict

        return predict(load_module(self, hardware), self.encoding.apply(values))

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        """[rows, features, classes]. Each feature is encoded on its own, so rows can blend after encoding."""
        from fedsharc.models.neural.runtime import load_module, predict

        module = load_module(self, hardware)
        rows, starts = self.encoding.apply(values), self.encoding.apply(background)
        return permutation_shap(lambda inputs: predict(module, inputs), rows, starts, seeds)

    def export(self, graph: Any) -> str:
        from fedsharc.models.neural.export import add_module
        from fedsharc.models.neural.runtime import load_module

        inputs = add_encoding(graph, self.encoding)
        return graph.add("Softmax", add_module(graph, load_module(self, Hardware()), inputs, len(self.features)))
