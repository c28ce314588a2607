"""Replies as int64 fixed point, so that adding them is exact in any order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedsharc.core.errors import RunError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.core.records import Arrays

# Two totals within this bound still add up inside an int64.
_MAX_TOTAL = 2**61


@dataclass(frozen=True)
class Sum:
    """One array of a reply: its shape, its integer units per 1.0, and the most that one row can add."""

    shape: tuple[int, ...]
    scale: int = 1
    per_row: int = 1
    signed: bool = True
    # These let it travel in narrower integers.
    mean_row: float = 0  # the most that the training rows add, on average; 0 if that is not known
    fewest_bits: int = 64  # to which it may be rounded

    def __post_init__(self) -> None:
        if self.bound > _MAX_TOTAL:
            raise ValueError(f"{self} could overflow 64 bits")

    @classmethod
    def of_reals(cls, *shape: int, per_row: int = 1, mean_row: float = 0, fewest_bits: int = 64) -> "Sum":
        """A sum at the finest scale that cannot overflow."""
        return cls(shape, _MAX_TOTAL // (MAX_ROWS * per_row), per_row, mean_row=mean_row, fewest_bits=fewest_bits)

    @classmethod
    def of_counts(cls, *shape: int, mean_row: float = 0) -> "Sum":
        return cls(shape, signed=False, mean_row=mean_row)

    @property
    def bound(self) -> int:
        return self.scale * self.per_row * MAX_ROWS


Reply = Mapping[str, Sum]


def encode(reply: Reply, values: Arrays) -> Arrays:
    """A site's values in fixed point. Nothing is clipped: a value out of bounds is an error."""
    encoded = {}
    for name, expected in reply.items():
        value = np.asarray(values[name])
        if value.dtype.kind == "f" or expected.scale != 1:
            value = np.rint(np.multiply(value, expected.scale, dtype=np.float64))
        if value.shape != expected.shape:
            raise RunError(f"'{name}' has shape {value.shape}, not {expected.shape}")
        check_bound(name, value, expected)
        encoded[name] = value.astype(np.int64, copy=False)
    return encoded


def zeros(reply: Reply, dtype: type = np.float64) -> Arrays:
    return {name: np.zeros(expected.shape, dtype) for name, expected in reply.items()}


def decode(reply: Reply, totals: Arrays) -> Arrays:
    """Counts stay integers; the rest become float64."""
    return {
        name: totals[name] if expected.scale == 1 else totals[name] / expected.scale for name, expected in reply.items()
    }


def check_bound(name: str, value: np.ndarray, expected: Sum, step: int = 1) -> None:
    """Of a value in `step` units."""
    bound = expected.bound // step
    # NaN fails both comparisons.
    if value.size and not (value.min() >= -bound * expected.signed and value.max() <= bound):
        raise RunError(f"'{name}' is not finite or is out of bounds")
