"""A network as a value: what travels in a question and what a model folder stores.

PyTorch is imported only when a network runs, so that commands which run none start quickly.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from fedsharc.core.hardware import Hardware
from fedsharc.core.own_code import is_own, title_of
from fedsharc.core.records import Arrays, Record, optional
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.encoding import Encoding
from fedsharc.models.export.inputs import add_encoding
from fedsharc.models.neural.architecture import Architecture, OwnArchitecture
from fedsharc.models.spec import MODELS, ModelSpec


def network_spec(title: str, build: Callable[[int, int], Any] | None = None, **changes: Any) -> ModelSpec:
    """The CNN-Attention-GRU with `changes` to its `Architecture`; or the `nn.Module` that `build` returns.

    `build` takes the numbers of features and classes. Its module turns [rows, features] into logits [rows, classes].
    """
    return ModelSpec(title, Network, ("network",), variant={"build": build} if build else changes)


def spec_of(name: str) -> ModelSpec:
    """The user's code does not run for this."""
    return network_spec(title_of(name)) if is_own(name) else MODELS[name]


class Network(Record):
    shap_unit: ClassVar[str] = "probability"

    kind: Literal["network"] = "network"
    features: tuple[str, ...]
    classes: tuple[str, ...]
    encoding: Encoding
    architecture: Architecture | OwnArchitecture
    weights: Arrays  # float32, under PyTorch's parameter names
    buffers: Arrays = optional({})  # what no gradient moves: batch statistics and frozen weights
    loss: str = optional("")  # the identity of the user's code that has it; focal without

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @property
    def categories(self) -> CategoryEncoder:
        return self.encoding.orders

    def in_float16(self) -> "Network":
        """For the sites. It is left as it is if a weight is too large for that."""
        if np.abs(self.vector()).max(initial=0) > np.finfo(np.float16).max:
            return self
        return self.replace(weights={name: weight.astype(np.float16) for name, weight in self.weights.items()})

    def vector(self, of: str = "weights") -> np.ndarray:
        """All weights, or all buffers, as one vector, in name order."""
        arrays = getattr(self, of)
        return np.concatenate([np.zeros(0, np.float32), *(arrays[name].ravel() for name in sorted(arrays))])

    def with_vector(self, vector: np.ndarray, of: str = "weights") -> "Network":
        arrays = dict(sorted(getattr(self, of).items()))
        pieces = np.split(vector.astype(np.float32), np.cumsum([array.size for array in arrays.values()], dtype=int))
        return self.replace(
            **{of: {name: piece.reshape(arrays[name].shape) for name, piece in zip(arrays, pieces, strict=False)}}
        )

    @property
    def last_layer(self) -> np.ndarray:
        """float64 [classes, units + 1], with the bias last."""
        arrays = self.weights | self.buffers
        return np.column_stack([arrays["output.weight"], arrays["output.bias"]]).astype(np.float64)

    def with_last_layer(self, layer: np.ndarray) -> "Network":
        layer, home = layer.astype(np.float32), "weights" if "output.weight" in self.weights else "buffers"
        return self.replace(
            **{home: getattr(self, home) | {"output.weight": layer[:, :-1], "output.bias": layer[:, -1]}}
        )

    def shifted(self, offsets: np.ndarray) -> "Network":
        """With `offsets` added to the logits."""
        layer = self.last_layer
        layer[:, -1] += offsets
        return self.with_last_layer(layer)

    def with_classes(self, classes: Sequence[str]) -> "Network":
        """A class that it lacks starts as the mean of the others."""
        layer = np.vstack([self.last_layer, self.last_layer.mean(axis=0)])
        rows = [self.classes.index(name) if name in self.classes else -1 for name in classes]
        shape = self.architecture.replace(classes=len(classes))
        return self.with_last_layer(layer[rows]).replace(classes=tuple(classes), architecture=shape)

    def widened(self, features: Sequence[str], encoding: Any, rng: np.random.Generator) -> "Network":
        """With further features after its own, which the layers have yet to learn."""
        weights, count = dict(self.weights), len(features)
        assert isinstance(self.architecture, Architecture)
        if (steps := weights.get("tables.steps")) is not None:
            weights["tables.steps"] = np.vstack(
                [steps, rng.normal(0, 0.1, (count, *steps.shape[1:]))], dtype=np.float32
            )
        if "direct.weight" in weights:
            weights["direct.weight"] = np.pad(
                weights["direct.weight"], ((0, 0), (0, count * self.architecture.table_width))
            )
        shape, read = self.architecture.replace(features=len(self.features) + count), self.architecture.read
        weights["dense.weight"] = np.insert(weights["dense.weight"], np.full(shape.read - read, read), 0, axis=1)
        return self.replace(
            features=(*self.features, *features),
            encoding=self.encoding.beside(encoding),
            architecture=shape,
            weights=weights,
        )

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
