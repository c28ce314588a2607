"""Random draws that follow from a row's hash, and so are the same wherever the row is."""

from typing import Any

import numpy as np

_BLOCK = 2**14  # rows whose intermediate values fit the CPU's cache


def mix(state: Any) -> Any:
    """One step of SplitMix64, on uint64. Library hashes do not promise the same values in their next version."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def uniform_from_hash(hashes: np.ndarray, *salts: int) -> np.ndarray:
    """A number in [0, 1) for each row that depends on its values and the salts, not on who holds it.

    It is not compiled, so that a site that trains a network needs no Numba.
    """
    uniform, mixed = np.empty(len(hashes)), mix(np.array(salts, np.uint64))
    for start in range(0, len(hashes), _BLOCK):
        state = hashes[start : start + _BLOCK]
        for salt in mixed:
            state = mix(state ^ salt)
        uniform[start : start + _BLOCK] = (state >> np.uint64(11)).view(np.int64)
    return np.divide(uniform, 2.0**53, out=uniform)
