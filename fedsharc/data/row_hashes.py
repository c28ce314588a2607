"""Hashes of rows that are the same on every machine, and random draws that follow from them."""

import hashlib
from collections.abc import Mapping

import numpy as np

from fedsharc.core.compiled import compiled


def hash_rows(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """uint64: a hash of each row's float32 values in column-name order."""
    hashes = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for name in sorted(columns):
        _absorb(hashes, np.require(columns[name], np.float32, "C").view(np.uint32))
    return hashes


def uniform_from_hash(hashes: np.ndarray, *salts: int) -> np.ndarray:
    """A number in [0, 1) for each row that depends on its values and the salts, not on who holds it."""
    return _uniform(np.ascontiguousarray(hashes), np.array(salts, np.uint64))


@compiled
def mix(state: np.uint64) -> np.uint64:
    """One step of SplitMix64. Library hashes do not promise the same values in their next version."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compiled
def _absorb(hashes: np.ndarray, bits: np.ndarray) -> None:
    for row in range(len(hashes)):
        hashes[row] = mix(hashes[row] ^ np.uint64(bits[row]))


@compiled
def _uniform(hashes: np.ndarray, salts: np.ndarray) -> np.ndarray:
    uniform = np.empty(len(hashes))
    mixed = np.array([mix(salt) for salt in salts])
    for row in range(len(hashes)):
        state = hashes[row]
        for salt in mixed:
            state = mix(state ^ salt)
        uniform[row] = (state >> np.uint64(11)) / 2.0**53
    return uniform


def fingerprint_rows(*arrays: np.ndarray) -> str:
    """Of the rows' hashes and of whatever else is known of each."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
