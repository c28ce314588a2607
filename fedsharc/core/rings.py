"""A reply on the wire: each array in integers only as wide as its total needs.

Masks cancel modulo any power of two, so a masked total in a narrow ring equals the plain one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from fedsharc.core.errors import RunError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.core.records import Arrays, Record
from fedsharc.core.sums import Reply, Sum, check_bound

_MOST_ROUNDED_ROWS = 2**22  # with more, a small class's part of a total would be lost in the rounding
_LEVELS_FOR_A_SITE = 32  # at least, or most of what it adds would be
_LIMITS = {dtype: (np.iinfo(dtype).max, np.iinfo(dtype).bits) for dtype in (np.int16, np.int32, np.uint16, np.uint32)}


class Pool(Record):
    """Upper bounds, for all the sites together."""

    rows: int = Field(gt=0, le=2 * MAX_ROWS)  # for training
    sites: int = Field(gt=0)


@dataclass(frozen=True)
class Ring:
    holds: Sum
    dtype: type = np.int64
    step: int = 1  # the fixed-point units in one of its own

    @property
    def shape(self) -> tuple[int, ...]:
        return self.holds.shape


Rings = Mapping[str, Ring]


def rings_for(reply: Reply, pool: Pool | None) -> Rings:
    return {name: _ring(each, pool) if pool else Ring(each) for name, each in reply.items()}


def _ring(expected: Sum, pool: Pool) -> Ring:
    most = math.ceil(expected.scale * expected.mean_row * pool.rows) or expected.bound
    for dtype in (np.int16, np.int32) if expected.signed else (np.uint16, np.uint32):
        largest, bits = _LIMITS[dtype]
        if most <= largest:
            return Ring(expected, dtype)
        is_fine = pool.rows <= _MOST_ROUNDED_ROWS and largest >= _LEVELS_FOR_A_SITE * pool.sites
        if is_fine and bits >= expected.fewest_bits:
            # Each site's rounding may add half a step.
            return Ring(expected, dtype, -(-most // (largest - pool.sites)))
    return Ring(expected)


def size(rings: Rings) -> int:
    """In bytes."""
    return sum(math.prod(ring.shape) * np.dtype(ring.dtype).itemsize for ring in rings.values())


def narrow(rings: Rings, encoded: Arrays) -> Arrays:
    narrowed = dict(encoded)
    for name, ring in rings.items():
        if ring.dtype is not np.int64:
            steps = encoded[name] if ring.step == 1 else (encoded[name] + ring.step // 2) // ring.step
            narrowed[name] = steps.astype(ring.dtype)
            if (narrowed[name] != steps).any():
                raise RunError(f"'{name}' is out of bounds")
    return narrowed


def check(rings: Rings, arrays: Arrays) -> None:
    """Raises RunError unless these are the arrays that were asked for."""
    if arrays.keys() != rings.keys():
        raise RunError(f"the reply holds {sorted(arrays)}, not {sorted(rings)}")
    for name, ring in rings.items():
        if arrays[name].dtype != ring.dtype:
            raise RunError(f"'{name}' is {arrays[name].dtype}, not {np.dtype(ring.dtype)}")
        if arrays[name].shape != ring.shape:
            raise RunError(f"'{name}' has shape {arrays[name].shape}, not {ring.shape}")


def check_bounds(rings: Rings, arrays: Arrays, title: str = "") -> None:
    for name, ring in rings.items():
        check_bound(title + name, arrays[name], ring.holds, ring.step)


def add(rings: Rings, totals: Arrays, arrays: Arrays) -> None:
    """One checked reply to int64 totals in the rings' steps, in place. Only wide rings could overflow them."""
    for name, ring in rings.items():
        totals[name] += arrays[name]
        if ring.dtype is np.int64:
            check_bound(f"total {name}", totals[name], ring.holds)


def widen(rings: Rings, arrays: Arrays) -> Arrays:
    wide = {name: arrays[name].astype(np.int64, copy=False) for name in rings}
    return wide | {name: wide[name] * ring.step for name, ring in rings.items() if ring.step > 1}


def flatten(rings: Rings, arrays: Arrays) -> np.ndarray:
    """As one vector modulo 2**64, for masks to be added to."""
    return np.concatenate([arrays[name].ravel() for name in rings], dtype=np.int64).view(np.uint64)


def unflatten(rings: Rings, vector: np.ndarray) -> Arrays:
    """Each piece wraps round into its ring."""
    pieces = np.split(vector.view(np.int64), np.cumsum([math.prod(ring.shape) for ring in rings.values()])[:-1])
    return {
        name: piece.astype(ring.dtype, copy=False).reshape(ring.shape)
        for (name, ring), piece in zip(rings.items(), pieces, strict=True)
    }
