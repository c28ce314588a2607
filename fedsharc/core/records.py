"""Typed values that hold arrays, and their form on the wire and on disk: JSON beside named arrays."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

Arrays = dict[str, np.ndarray]
Kind = TypeVar("Kind", bound="Record")
Value = TypeVar("Value")

_ARRAY = "$array"
_PLAIN = {str, int, float, bool, type(None)}  # most of a header, and not worth a call each


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


# One name may stand for a list of it.
Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


def optional(default: Any) -> Any:
    """A field that is left out while it has this value, so that records without it keep their fingerprints."""
    return Field(default, exclude_if=lambda value: value is default or (default is not None and value == default))


def derived(work: Callable[[Kind], Value]) -> Callable[[Kind], Value]:
    """What follows from a record is worked out once. Unlike a `cached_property`, it does not pass to changed copies."""

    @wraps(work)
    def recall(record: Kind) -> Value:
        try:
            return _DERIVED.__get__(record)[work]
        except AttributeError:
            _DERIVED.__set__(record, {})
        except KeyError:
            pass
        return _DERIVED.__get__(record).setdefault(work, work(record))

    return recall


class Record(BaseModel):
    """An immutable value whose fields are checked when it is built or unpacked."""

    __slots__ = ("__derived__",)
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    def replace(self, **changes: Any) -> Self:
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        """Split into a JSON-ready header and the arrays it refers to, each named by its field path."""
        arrays: Arrays = {}

        def lift(value: Any, path: str) -> Any:
            if isinstance(value, dict):
                return {
                    key: item if type(item) in _PLAIN else lift(item, f"{path}.{key}") for key, item in value.items()
                }
            if isinstance(value, np.ndarray):
                arrays[path[1:]] = np.ascontiguousarray(value)
                return {_ARRAY: path[1:]}
            if isinstance(value, list | tuple):
                return [
                    item if type(item) in _PLAIN else lift(item, f"{path}.{index}") for index, item in enumerate(value)
                ]
            return value

        return lift(self.model_dump(), ""), arrays

    @classmethod
    def unpack(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        def lower(value: Any) -> Any:
            if isinstance(value, dict):
                if _ARRAY in value:
                    return arrays[value[_ARRAY]]
                return {key: item if type(item) in _PLAIN else lower(item) for key, item in value.items()}
            return (
                [item if type(item) in _PLAIN else lower(item) for item in value] if isinstance(value, list) else value
            )

        return cls.model_validate(lower(dict(header)))

    def fingerprint(self) -> str:
        """Equal for records with equal contents."""
        return fingerprint_of(*self.pack())

    @property
    @derived
    def cache_key(self) -> str:
        """The fingerprint, for a cache that is looked up often."""
        return self.fingerprint()


_DERIVED = vars(Record)["__derived__"]


def fingerprint_of(header: Mapping[str, Any], arrays: Arrays) -> str:
    return hashlib.sha256(json.dumps(header).encode() + safetensors.numpy.save(arrays)).hexdigest()


def unknown_field(error: ValidationError) -> str:
    """A field, or a field's value, that this release does not know. Empty if the fault is another."""
    for found in error.errors():
        if found["type"] in ("extra_forbidden", "literal_error"):
            names = [part for part in found["loc"] if isinstance(part, str)]
            return names[-1][:40] if names else ""
    return ""
