"""Randomness for privacy. It comes from the operating system, so no seed in the settings can predict it."""

import math
import os

import numpy as np

_ACCEPTED = 0.4  # of the proposals, at the least


def _words(*shape: int) -> np.ndarray:
    return np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64).reshape(shape)


def uniform(*shape: int) -> np.ndarray:
    """In the open interval from 0 to 1."""
    return ((_words(*shape) >> np.uint64(12)) + 0.5) / 2**52


def discrete_gaussian(deviation: float, count: int) -> np.ndarray:
    """int64, each k with a probability in proportion to exp(-k**2 / (2 * deviation**2)).

    By rejection from a staircase of exponentially falling steps. The place within a step is raw random bits, so the low
    bits of a noised sum have no gaps that could tell of the sum, as those of a rounded float do.
    """
    width, found = 2 ** max(round(math.log2(deviation)), 0), np.empty(0, np.int64)
    while len(found) < count:
        bits = _words(tries := math.ceil((count - len(found)) / _ACCEPTED) + 16)
        steps = np.floor(-np.log(uniform(tries)) * deviation / width)
        sizes = steps.astype(np.int64) * width + (bits & np.uint64(width - 1)).astype(np.int64)
        is_negative = bits >> np.uint64(63) == 1
        odds = np.exp(steps * width / deviation - (sizes / deviation) ** 2 / 2 - 0.5)
        is_kept = (uniform(tries) < odds) & ~(is_negative & (sizes == 0))
        found = np.append(found, np.where(is_negative, -sizes, sizes)[is_kept])
    return found[:count]
