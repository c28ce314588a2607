"""Quantile bins from summed histograms.

Sites count their rows in the cells of a grid that is the same for all data. The coordinator splits the
crowded cells and asks again, then merges neighbouring cells into bins. Only counts ever travel.
"""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Record, derived
from fedsharc.data.readers.categories import CODES
from fedsharc.features.category_encoder import CategoryEncoder, fit_category_order

MAX_BINS = 255
MISSING = 255  # the code of a missing value, so that a code fits one byte

REFINEMENTS = 3
_NEW_EDGES = 384  # per column and refinement


class Bins(Record):
    """Each column's bins. Bin b holds the values from cuts[b - 1] up to, but not including, cuts[b]."""

    cuts: np.ndarray  # float32 [columns, most bins - 1], padded with infinity
    orders: CategoryEncoder = CategoryEncoder()  # a categorical column's cuts lie between the places of its values

    @property
    @derived
    def sizes(self) -> np.ndarray:
        return np.isfinite(self.cuts).sum(axis=1) + 1

    def select(self, columns: Sequence[int]) -> "Bins":
        return Bins(cuts=self.cuts[list(columns)], orders=self.orders.select(columns))

    def beside(self, other: "Bins") -> "Bins":
        """These columns, then those."""
        cuts = _pad([*self.cuts, *other.cuts], max(self.cuts.shape[1], other.cuts.shape[1]))
        return Bins(cuts=cuts, orders=self.orders.beside(other.orders, len(self.cuts), len(other.cuts)))

    def also_cut_at(self, other: "Bins") -> "Bins":
        """A categorical column stays as it is, and so does one that would get too many bins."""
        merged = []
        for column, own in enumerate(self.cuts):
            own, both = (cuts[np.isfinite(cuts)] for cuts in (own, np.union1d(own, other.cuts[column])))
            is_categorical = bool(self.orders.places) and self.orders.places[column] is not None
            merged.append(own if is_categorical or len(both) >= MAX_BINS else both)
        return self.replace(cuts=_pad(merged, max(1, *map(len, merged))))

    def codes(self, values: np.ndarray) -> np.ndarray:
        """uint8 [rows, columns]: each value's bin, or MISSING."""
        values, codes = self.orders.apply(values), np.empty(values.shape, np.uint8)
        for column, cuts in enumerate(self.cuts):
            codes[:, column] = np.searchsorted(cuts, values[:, column], side="right")
        codes[np.isnan(values)] = MISSING
        return codes


class Distribution(Record):
    """How each class's training rows spread over each column's bins."""

    bins: Bins
    counts: np.ndarray  # [classes, columns, 256], indexed by code; whole numbers until they are smoothed
    typical: np.ndarray  # float32 [columns, 256]: a value near each bin's median; NaN for unused codes
    class_rows: np.ndarray  # int64 [classes]; a class of under MIN_ROWS has no counts

    def select(self, columns: Sequence[int]) -> "Distribution":
        chosen = list(columns)
        return self.replace(bins=self.bins.select(chosen), counts=self.counts[:, chosen], typical=self.typical[chosen])

    def coarse_bins(self, most: int) -> Bins:
        """At most `most` bins for each column, each a run of neighbouring bins."""
        cuts = [
            edges[group_neighbours(rows[:size], mass[:size], most)[1:] - 1]
            for edges, size, rows, mass in zip(
                self.bins.cuts, self.bins.sizes, self.counts.sum(axis=0), balanced_mass(self.counts), strict=True
            )
        ]
        return self.bins.replace(cuts=_pad(cuts, most - 1))

    def draw(self, label: int, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Made-up rows of one class, each column drawn on its own at evenly spaced quantiles."""
        return self.values_of(self.draw_codes(label, rows, rng))

    def draw_codes(self, label: int, rows: int, rng: np.random.Generator) -> np.ndarray:
        codes = np.empty((rows, len(self.typical)), np.uint8)
        for column, counts in enumerate(self.counts[label]):
            quantiles = (rng.permutation(rows) + rng.random()) / rows
            running = np.cumsum(counts, dtype=np.float64)
            codes[:, column] = np.searchsorted(running, quantiles * running[-1], side="right")
        return codes

    def values_of(self, codes: np.ndarray) -> np.ndarray:
        return self.typical[np.arange(len(self.typical)), codes]

    def with_categories(self, columns: Sequence[int], counts: np.ndarray) -> "Distribution":
        """Those columns get a bin for each value. `counts` is [classes, those columns, codes], missing ones last."""
        cuts, binned, typical = self.bins.cuts.copy(), self.counts.copy(), self.typical.copy()
        orders: list[np.ndarray | None] = [None] * len(cuts)
        for column, by_code in zip(columns, counts.transpose(1, 0, 2), strict=True):
            places, codes = fit_category_order(by_code[:, :-1])
            orders[column], cuts[column] = places, _pad([np.arange(len(codes) - 1) + 0.5], MAX_BINS - 1)
            binned[:, column], typical[column] = 0, np.nan
            np.add.at(binned[:, column].T, np.append(places, MISSING), by_code.T)
            typical[column, : len(codes)] = codes
        return self.replace(bins=Bins(cuts=cuts, orders=CategoryEncoder(places=orders)), counts=binned, typical=typical)


def first_grid(columns: int) -> np.ndarray:
    """float32 [columns, edges]: the powers of two of both signs, and a cell for zero alone."""
    powers = np.append(2.0 ** np.arange(-40, 128), np.finfo(np.float32).max)
    edges = np.concatenate([-powers[::-1], [0.0, np.finfo(np.float32).tiny], powers])
    return np.tile(edges.astype(np.float32), (columns, 1))


def count_cells(values: np.ndarray, labels: np.ndarray, classes: int, grid: np.ndarray) -> np.ndarray:
    """int64 [classes, columns, edges]. Cell i runs from edge i to edge i + 1; the last counts NaN."""
    from fedsharc.features.cell_loops import count_sorted  # it loads Numba

    # Sorting costs less than a search for each value.
    by_class = [np.sort(np.ascontiguousarray(values[labels == label].T)) for label in range(classes)]
    return np.stack([count_sorted(columns, grid) for columns in by_class])


def balanced_mass(counts: np.ndarray) -> np.ndarray:
    """[columns, cells]: the pooled rows, weighted so that a class counts as the square root of its size.

    With plain counts, a flood that is 90% of the rows would take 90% of the bins.
    """
    class_rows = counts[:, 0].sum(axis=1)
    return np.tensordot(1 / np.sqrt(np.maximum(class_rows, 1)), counts, axes=1)


def refine(grid: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A finer grid: empty cells merge, and cells of at least MIN_ROWS rows split evenly."""
    refined = []
    for edges, rows, mass in zip(grid, counts.sum(axis=0), balanced_mass(counts), strict=True):
        occupied = np.flatnonzero(rows[:-1])
        # The root keeps one heavy value, such as zero, from taking all the new edges.
        claim = np.sqrt(mass[occupied]) * (rows[occupied] >= MIN_ROWS)
        pieces = 1 + (_NEW_EDGES * claim / max(claim.sum(), 1e-12)).astype(int)
        low, high = edges[occupied].astype(np.float64), edges[occupied + 1].astype(np.float64)
        cell = np.arange(len(occupied)).repeat(pieces)
        turn = np.arange(len(cell)) - (pieces.cumsum() - pieces)[cell]
        inside = np.append(turn * ((high - low) / pieces)[cell] + low[cell], high) if len(cell) else edges[:2]
        refined.append(np.unique(inside.astype(np.float32)))
    return _pad(refined, max(map(len, refined)))


def span(grid: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the grid edges below and above all its values, as float64."""
    occupied = counts.sum(axis=0)[:, :-1] > 0
    first, past_last = occupied.argmax(axis=1), occupied.shape[1] - occupied[:, ::-1].argmax(axis=1)
    columns = np.arange(len(grid))
    past_last = np.where(occupied.any(axis=1), past_last, 1)
    return grid[columns, first].astype(np.float64), grid[columns, past_last].astype(np.float64)


def merge_cells(grid: np.ndarray, counts: np.ndarray, class_rows: np.ndarray) -> Distribution:
    """Merge the grid's cells into bins of similar mass, each of at least MIN_ROWS rows."""
    binned = np.zeros((*counts.shape[:2], MISSING + 1), np.int64)
    binned[:, :, MISSING] = counts[:, :, -1]
    typical = np.full(binned.shape[1:], np.nan, np.float32)
    all_cuts = []
    for column, (rows, mass) in enumerate(zip(counts.sum(axis=0), balanced_mass(counts), strict=True)):
        cells = np.flatnonzero(rows[:-1])
        low, high = grid[column, cells].astype(np.float64), grid[column, cells + 1].astype(np.float64)
        starts = group_neighbours(rows[cells], mass[cells], MAX_BINS)
        # Cutting halfway through an empty stretch makes a bin robust to the last digit of a value.
        all_cuts.append((high[starts[1:] - 1] + low[starts[1:]]) / 2)
        if len(cells):
            binned[:, column, : len(starts)] = np.add.reduceat(counts[:, column, cells], starts, axis=1)
            running = np.append(0, rows[cells].cumsum())
            middles = (running[starts] + running[np.append(starts[1:], len(cells))]) / 2
            typical[column, : len(starts)] = low[np.searchsorted(running[1:], middles)]
    return Distribution(
        bins=Bins(cuts=_pad(all_cuts, MAX_BINS - 1)), counts=binned, typical=typical, class_rows=class_rows
    )


def count_categories(codes: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Rows [classes, columns, codes], and last those with no value."""
    counts = np.zeros((classes, codes.shape[1], CODES + 1), np.int64)
    np.add.at(counts, (labels[:, None], np.arange(codes.shape[1]), np.nan_to_num(codes, nan=CODES).astype(int)), 1)
    return counts


def distribution_of(
    values: np.ndarray, labels: np.ndarray, class_rows: np.ndarray, categorical: Sequence[int]
) -> Distribution:
    """Of made-up rows that are at hand, as if each class had `class_rows` of them."""
    classes, grid = len(class_rows), first_grid(values.shape[1])
    for _ in range(REFINEMENTS):
        grid = refine(grid, count_cells(values, labels, classes, grid))
    found = merge_cells(grid, count_cells(values, labels, classes, grid), class_rows)
    if categorical:
        found = found.with_categories(categorical, count_categories(values[:, categorical], labels, classes))
    scale = class_rows / np.maximum(np.bincount(labels, minlength=classes), 1)
    return found.replace(counts=(found.counts * scale[:, None, None]).astype(np.float32))


def group_neighbours(rows: np.ndarray, mass: np.ndarray, most_groups: int) -> np.ndarray:
    """Where each group of neighbouring cells starts. A heavy cell gets a group of its own."""
    from fedsharc.features.cell_loops import group_by_mass  # it loads Numba

    return group_by_mass(
        rows.astype(np.float64), mass.astype(np.float64), most_groups, float(mass.sum()) / most_groups / 16
    )


def _pad(edges: Sequence[np.ndarray], width: int) -> np.ndarray:
    padded = np.full((len(edges), width), np.inf, np.float32)
    for row, values in zip(padded, edges, strict=True):
        row[: len(values)] = values
    return padded
