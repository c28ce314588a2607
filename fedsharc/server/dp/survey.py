"""Stages 1 and 2 from noised counts: the classes, the bins, each class's histograms, and the features."""

from collections.abc import Collection

import numpy as np

from fedsharc.core.errors import TooFewRowsError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.readers.categories import CODES
from fedsharc.data.split import PARTS
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import MISSING, Bins, Distribution, first_grid
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.survey import Survey, origin_of
from fedsharc.shared.messages.dp import NoisedCells, NoisedCounts, NoisedHistograms

# Standard deviations of the noise that a count must pass to be believed.
_CLASS_THRESHOLD, _CELL_THRESHOLD = 3, 4
_MAX_CUTS = 39
_PIECES = 16  # into which the heavy cells of a column are cut in all
_TINY = np.finfo(np.float32).tiny


def survey_privately(
    federation: Federation, allocator: BudgetAllocator, test_classes: Collection[str] | None
) -> Survey:
    """Without `test_classes`, any class that does not show in the counts may be hidden, and none is taken as absent."""
    with federation.stage("survey", 4):
        allocator.meet(infos := federation.greet())
        layout, columns, classes = infos[0].layout, infos[0].columns, infos[0].classes
        totals, deviation = allocator.total(
            NoisedCounts(classes=len(classes), parts=PARTS, **allocator.allot("counts"))
        )
        is_held = totals["rows"][0] > max(_CLASS_THRESHOLD * deviation, MIN_ROWS)
        if is_held.sum() < 2:
            raise TooFewRowsError(
                f"epsilon: the noise on a class's count is {deviation:.0f} rows, and fewer than two classes stand out "
                "from it. Give more rows, or raise --epsilon."
            )
        is_shown = is_held | (totals["rows"] > _CLASS_THRESHOLD * deviation)
        rows = (totals["rows"].clip(0).round() * is_shown).astype(int) * np.array([is_held, *is_shown[1:]])
        trained = tuple(name for name, held in zip(classes, is_held, strict=True) if held)

        is_categorical = np.array([name in layout.categorical for name in columns])
        grid = _grid(is_categorical)
        totals, deviation = allocator.total(NoisedCells(grid=grid, **allocator.allot("cells")))
        believed = np.where(totals["counts"] > _CELL_THRESHOLD * deviation, totals["counts"], 0)
        bins, typical = _bins(grid, believed, is_categorical)
        totals, _ = allocator.total(NoisedHistograms(classes=trained, bins=bins, **allocator.allot("histograms")))
        counts = _denoised(totals["counts"], bins, believed[:, -1] > 0, rows[0, is_held])
        distribution = Distribution(bins=bins, counts=counts, typical=typical, class_rows=rows[0, is_held])
    return Survey(
        site_infos=infos,
        layout=layout,
        task_classes=classes,
        rows=rows,
        set_aside=np.zeros(len(trained), int),
        classes=trained,
        features=columns,
        useless={},
        distribution=distribution,
        counted=distribution,
        encoding=RankEncoding.fit(distribution),
        origin=origin_of(infos) if federation.real else None,
        hidden=tuple(
            name
            for name, shown in zip(classes, rows.any(axis=0), strict=True)
            if not shown and (test_classes is None or name in test_classes)
        ),
    )


def nearest_histogram(noised: np.ndarray, rows: float) -> np.ndarray:
    """The closest counts that are not negative and add up to `rows`: all are lowered alike, and cut off at zero."""
    falling = np.sort(noised)[::-1]
    levels = (np.cumsum(falling) - rows) / np.arange(1, len(noised) + 1)
    return (noised - levels[np.flatnonzero(falling > levels)[-1]]).clip(0)


def _grid(is_categorical: np.ndarray) -> np.ndarray:
    """Powers of two for a number, and a cell for each code for a category."""
    powers = first_grid(1)[0]
    grid = np.full((len(is_categorical), CODES + 1 if is_categorical.any() else len(powers)), np.inf, np.float32)
    grid[~is_categorical, : len(powers)] = powers
    grid[is_categorical] = np.arange(grid.shape[1])
    return grid


def _bins(grid: np.ndarray, believed: np.ndarray, is_categorical: np.ndarray) -> tuple[Bins, np.ndarray]:
    """The bins, and a value in each. Rows in cells that were not believed fall into the bins between the others."""
    cuts, typical = np.full((len(grid), _MAX_CUTS), np.inf, np.float32), np.full((len(grid), MISSING + 1), np.nan)
    places: list[np.ndarray | None] = [None] * len(grid)
    for column, (edges, counts) in enumerate(zip(grid, believed[:, :-1], strict=True)):
        cells = np.flatnonzero(counts)
        if is_categorical[column]:
            values = np.append(cells[np.argsort(-counts[cells])][:_MAX_CUTS], CODES - 1)
            places[column] = order = np.full(CODES, len(values) - 1, np.uint8)
            order[values] = np.arange(len(values))
            own = np.arange(len(values) - 1) + 0.5
        else:
            pieces = np.ceil(_PIECES * counts[cells] / counts.sum()).astype(int) if len(cells) else cells
            inside = [
                np.linspace(edges[cell], edges[cell + 1], 1 + (count if edges[cell] else 1))
                for cell, count in zip(cells, pieces, strict=True)
            ]
            values = np.unique(np.concatenate(inside or [np.array([0, _TINY])]).astype(np.float32))
            values = values[np.unique(np.linspace(0, len(values) - 1, _MAX_CUTS + 1).round().astype(int))]
            own = values[1:]
        cuts[column, : len(own)], typical[column, : len(values)] = own, values
    orders = CategoryEncoder(places=tuple(places)) if is_categorical.any() else CategoryEncoder()
    return Bins(cuts=cuts, orders=orders), typical.astype(np.float32)


def _denoised(noised: np.ndarray, bins: Bins, has_missing: np.ndarray, class_rows: np.ndarray) -> np.ndarray:
    counts = np.zeros((*noised.shape[:2], MISSING + 1), np.int64)
    for column, size in enumerate(bins.sizes):
        cells = [*range(size), *[-1] * int(has_missing[column])]
        codes = [*range(size), *[MISSING] * int(has_missing[column])]
        for label, rows in enumerate(class_rows):
            # Rounded as a running total, so that each histogram has exactly its class's rows.
            running = np.cumsum(nearest_histogram(noised[label, column, cells], rows)).round()
            counts[label, column, codes] = np.diff(running, prepend=0)
    return counts
