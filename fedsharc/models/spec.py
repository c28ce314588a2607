"""What a model is. Each file in `catalog/` is one `--model`, and assigns a `ModelSpec` to `model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Record
from fedsharc.core.registry import Registry
from fedsharc.features.category_encoder import CategoryEncoder


class Model(Protocol):
    """A trained model, as a `Record`. Raw feature values are float32 [rows, features]."""

    @property
    def features(self) -> tuple[str, ...]: ...

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def kind(self) -> str:
        """The name in the catalog whose `record` this is."""

    @property
    def parameters(self) -> int: ...

    @property
    def shap_unit(self) -> str: ...

    @property
    def categories(self) -> CategoryEncoder: ...

    def probabilities(self, values: np.ndarray, hardware: Hardware) -> np.ndarray:
        """float32 [rows, classes]."""

    def shap_values(
        self, values: np.ndarray, background: np.ndarray, seeds: Sequence[int], hardware: Hardware
    ) -> np.ndarray:
        """[rows, features, classes], with one seed for each row."""

    def shifted(self, offsets: np.ndarray) -> Self:
        """With `offsets` added to the logits."""

    def export(self, graph: Any) -> str:
        """Adds its nodes to an ONNX `Graph`, and returns the name of the probabilities."""

    def fingerprint(self) -> str: ...

    @property
    def cache_key(self) -> str: ...


@dataclass(frozen=True)
class ModelSpec:
    title: str
    record: type[Record]  # what training gives. Its `kind` names the trainer, in `server/training/`
    takes: tuple[str, ...]  # the models whose settings apply to it
    defaults: Mapping[str, Any] = field(default_factory=dict)  # the settings that choosing it brings
    variant: Mapping[str, Any] = field(default_factory=dict)  # what the trainer does differently for it

    @property
    def kind(self) -> str:
        return self.record.model_fields["kind"].default


MODELS = Registry[ModelSpec]("fedsharc.models.catalog", "model")


def _load(found: Any) -> Any:
    return found if isinstance(found, Record) else MODELS[found["kind"]].record.model_validate(found)


# For a field that holds any kind of model.
AnyModel = Annotated[Model, PlainValidator(_load), PlainSerializer(lambda model: model.model_dump())]


def task_probabilities(
    model: Model, values: np.ndarray, columns: Sequence[str], classes: Sequence[str], hardware: Hardware | None = None
) -> np.ndarray:
    """For values of all `columns`, over all the task's `classes`. One that the model never saw gets zero."""
    probabilities = np.zeros((len(values), len(classes)), np.float32)
    own = values[:, list(map(columns.index, model.features))]
    probabilities[:, list(map(classes.index, model.classes))] = model.probabilities(own, hardware or Hardware())
    return probabilities
