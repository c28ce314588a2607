"""The class histograms as sites and model folders get them: too coarse to tell whether a row was among those counted.

A column's bins are halved again and again, at places that do not depend on the class. Only the class's share on
either side is kept, with noise. Where few of its rows are left, they are spread like the rows of all classes.
"""

import math

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.features.histograms import Distribution

# All in rows of the class.
_NOISE = 3.0  # the standard deviation on each side of a split
_NEARLY_EMPTY = 6  # a side with fewer looks the same whether it has none or some
_TRACE = 0.5  # what such a side is given, so that no bin is empty
_MIN_SPLIT = 30


def smooth(exact: Distribution) -> Distribution:
    """Its counts are fractions. A class of under MIN_ROWS rows still has none."""
    # The exact counts seed the noise: a run repeats from its seed, and a site, which lacks them, cannot take it off.
    rng, pooled = np.random.default_rng(int(exact.fingerprint(), 16)), exact.counts.sum(axis=0)
    counts = np.zeros(exact.counts.shape, np.float32)
    for column, rows in enumerate(pooled):
        used = np.flatnonzero(rows)
        # Rounded, or else a rare class would be what the others leave of it.
        shape = (np.sqrt(2) ** np.round(2 * np.log2(rows[used]))).tolist()
        for label in np.flatnonzero(exact.class_rows >= MIN_ROWS):
            own = exact.counts[label, column, used].tolist()
            total = float(sum(own))
            smallest = min(max(_MIN_SPLIT, 3 * math.sqrt(total)), 0.75 * total)
            counts[label, column, used] = _spread(total, own, shape, smallest, rng)
    return exact.replace(counts=counts)


def _spread(rows: float, own: list[int], shape: list[float], smallest: float, rng: np.random.Generator) -> list[float]:
    """`rows` over a run of bins, in which the class has the counts `own` and all classes together `shape`."""
    whole = sum(shape)
    if len(own) == 1 or rows < smallest:
        return [rows * each / whole for each in shape]
    halves, noise = (slice(len(own) // 2), slice(len(own) // 2, None)), rng.normal(0, _NOISE)
    sides = sum(own[halves[0]]) + noise, sum(own[halves[1]]) - noise
    if sides[lesser := sides[1] < sides[0]] < _NEARLY_EMPTY:
        trace = min(_TRACE, rows * sum(shape[halves[lesser]]) / whole)
        sides = (rows - trace, trace) if lesser else (trace, rows - trace)
    return [
        each
        for side, half in zip(sides, halves, strict=True)
        for each in _spread(rows * (side / sum(sides)), own[half], shape[half], smallest, rng)
    ]
