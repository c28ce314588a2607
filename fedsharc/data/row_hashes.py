"""Hashes of rows that are the same on every machine."""

import hashlib
from collections.abc import Mapping

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.data.row_draws import mix

_mix = compiled(mix)


def hash_rows(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """uint64: a hash of each row's float32 values in column-name order."""
    hashes = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for name in sorted(columns):
        _absorb(hashes, np.require(columns[name], np.float32, "C").view(np.uint32))
    return hashes


@compiled
def _absorb(hashes: np.ndarray, bits: np.ndarray) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mix(hashes[row] ^ np.uint64(bits[row]))


def fingerprint_rows(*arrays: np.ndarray) -> str:
    """Of the rows' hashes and of whatever else is known of each."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
