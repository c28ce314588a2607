"""Randomness for privacy. It comes from the operating system, so no seed in the settings can predict it."""

import math
import os

import numpy as np

from fedsharc.core.deferred import scipy

_DRAWS = 4  # as in Opacus's secure mode, after Holohan and Braghin (2021)


def uniform(*shape: int) -> np.ndarray:
    """In the open interval from 0 to 1."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64).reshape(shape)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


def gaussian(*shape: int) -> np.ndarray:
    """Standard normal. The gaps between one draw's floats can tell what it was added to, so it is a sum of several."""
    return scipy.special.ndtri(uniform(_DRAWS, *shape)).sum(axis=0) / math.sqrt(_DRAWS)
