"""The class histograms as sites and model folders get them: too coarse to tell whether a row was among those counted.

A column's bins are halved again and again, at places that do not depend on the class. Only the class's share on
either side is kept, with noise. Where few of its rows are left, they are spread like the rows of all classes.
"""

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
        shape = np.sqrt(2) ** np.round(2 * np.log2(rows[used]))
        for label in np.flatnonzero(exact.class_rows >= MIN_ROWS):
            own = exact.counts[label, column, used]
            total = float(own.sum())
            smallest = min(max(_MIN_SPLIT, 3 * np.sqrt(total)), 0.75 * total)
            counts[label, column, used] = _spread(total, own, shape, smallest, rng)
    return exact.replace(counts=counts)


def _spread(rows: float, own: np.ndarray, shape: np.ndarray, smallest: float, rng: np.random.Generator) -> np.ndarray:
    """`rows` over a run of bins, in which the class has the counts `own` and all classes together `shape`."""
    if len(own) == 1 or rows < smallest:
        return rows * shape / shape.sum()
    halves = slice(len(own) // 2), slice(len(own) // 2, None)
    sides = np.array([own[half].sum() for half in halves]) + rng.normal(0, _NOISE) * np.array([1, -1])
    if sides[lesser := sides.argmin()] < _NEARLY_EMPTY:
        trace = min(_TRACE, rows * shape[halves[lesser]].sum() / shape.sum())
        sides = np.where(np.arange(2) == lesser, trace, rows - trace)
    shares = sides / sides.sum()
    return np.concatenate(
        [
            _spread(rows * share, own[half], shape[half], smallest, rng)
            for share, half in zip(shares, halves, strict=True)
        ]
    )
