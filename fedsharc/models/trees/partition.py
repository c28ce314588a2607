"""Rows sorted by the node that they have reached in each growing tree, and the histograms of those nodes."""

import numpy as np

from fedsharc.core.compiled import compiled
from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.loops import Splits
from fedsharc.models.trees.nodes import LEAF, Trees


class Columns:
    """Binned rows, column by column."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = np.ascontiguousarray(codes.T)
        self.commonest = np.array([np.bincount(column, minlength=1).argmax() for column in self.codes], np.uint8)


class Cells:
    """Where each row lies in a histogram of some columns, whose first cells are `starts`.

    Most of a traffic column is one value, so that one is left out, and gets what the others leave of a node's total.
    The first column is whole, and gives that total.
    """

    def __init__(self, rows: Columns, columns: np.ndarray, starts: np.ndarray) -> None:
        self.starts, self.left_out = starts, np.minimum(starts[:-1] + rows.commonest[columns], starts[1:] - 1)
        self.left_out[0] = -1
        self.of_rows, self.row_starts = _find_cells(rows.codes, columns, starts, self.left_out)


class Partition:
    def __init__(self, rows: Columns, trees: int) -> None:
        self._codes, self._followed = rows.codes, Trees.stumps(trees)
        self._order = np.tile(np.arange(rows.codes.shape[1], dtype=np.uint32), (trees, 1))
        # For each node: its tree, and its first and past its last place in that tree's order.
        self._spans = np.array([(tree, 0, rows.codes.shape[1]) for tree in range(trees)], np.uint32)

    def can_follow(self, trees: Trees) -> bool:
        """A round that was taken back may go on with other splits than those that were followed."""
        return _has_all_of(trees.splits, self._followed.splits)

    def follow(self, trees: Trees) -> "Partition":
        """Moves the rows down the splits that are new."""
        self._spans, self._followed = _split_nodes(self._order, self._spans, self._codes, trees.splits), trees
        return self

    def histograms(self, nodes: np.ndarray, cells: Cells, statistics: np.ndarray) -> np.ndarray:
        """int64 [nodes, cells, 3]: the sums of `statistics` [trees, rows, 3]."""
        sparse = cells.of_rows, cells.row_starts, cells.starts[-1]
        if len(nodes) == len(self._spans) == len(self._order):
            found = _sum_roots(statistics, *sparse)[nodes]
        else:
            found = _sum_nodes(self._order, self._spans[nodes], statistics, *sparse)
        _fill_left_out(found, cells.starts, cells.left_out)
        return found

    def add_leaf_values(self, scores: np.ndarray) -> None:
        """Each tree's, to its column of `scores`."""
        leaves = self._followed.feature == LEAF
        _add_to_rows(scores, self._order, self._spans[leaves], self._followed.value[leaves, 0])


# Indices are unsigned in these loops, since a signed one is checked for counting from the end.
_ONE = np.uint32(1)
_BLOCK = 512


@compiled
def _find_cells(
    codes: np.ndarray, columns: np.ndarray, starts: np.ndarray, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = codes.shape[1]
    cells, row_starts = np.empty(rows * len(columns) + 1, np.uint32), np.zeros(rows + 1, np.uint64)
    found = np.uint64(0)
    for row in range(rows):
        for index in range(len(columns)):
            cell = min(starts[index] + codes[np.uint32(columns[index]), row], starts[index + 1] - 1)
            cells[found] = cell
            found += np.uint64(cell != left_out[index])
        row_starts[row + 1] = found
    return cells, row_starts


@compiled
def _has_all_of(splits: Splits, earlier: Splits) -> bool:
    feature, threshold, missing_left, left = splits
    if len(feature) < len(earlier[0]):
        return False
    for node in np.flatnonzero(earlier[0] != LEAF):
        old = earlier[0][node], earlier[1][node], earlier[2][node], earlier[3][node]
        if (feature[node], threshold[node], missing_left[node], left[node]) != old:
            return False
    return True


@compiled
def _split_nodes(order: np.ndarray, known: np.ndarray, codes: np.ndarray, splits: Splits) -> np.ndarray:
    """The spans of all the nodes. Each row is written to both sides, since the CPU could not predict a branch."""
    feature, threshold, missing_left, left = splits
    spans, spare = np.zeros((len(feature), 3), np.uint32), np.empty(order.shape[1], np.uint32)
    spans[: len(known)] = known
    for node in range(len(feature)):
        if feature[node] == LEAF or left[node] < len(known):
            continue
        tree, first, end = spans[node]
        rows, column, lefts, rights = order[tree, first:end], codes[feature[node]], np.uint64(0), np.uint64(0)
        above, up_to = threshold[node], MISSING - missing_left[node]
        for place in range(len(rows)):
            rows[lefts] = spare[rights] = row = rows[place]
            goes_right = np.uint64((column[row] > above) & (column[row] <= up_to))
            lefts, rights = lefts + _ONE - goes_right, rights + goes_right
        for index in range(rights):
            rows[lefts + index] = spare[index]
        spans[left[node] : left[node] + 2] = spans[node]
        spans[left[node], 2] = spans[left[node] + 1, 1] = first + lefts
    return spans


@compiled
def _sum_nodes(
    order: np.ndarray, spans: np.ndarray, statistics: np.ndarray, cells: np.ndarray, row_starts: np.ndarray, width: int
) -> np.ndarray:
    """A block of rows is fetched first, in a loop whose cache misses can overlap."""
    histograms, fetched = np.zeros((len(spans), width, 3), np.int64), np.empty((_BLOCK, 5), np.int64)
    for slot in range(len(spans)):
        tree, first, end = spans[slot]
        sums, own = histograms[slot], statistics[tree]
        for start in range(first, end, _BLOCK):
            rows = order[tree, start : min(start + _BLOCK, end)]
            for index, row in enumerate(rows):
                fetched[index, 0], fetched[index, 1], fetched[index, 2] = own[row, 0], own[row, 1], own[row, 2]
                fetched[index, 3], fetched[index, 4] = row_starts[row], row_starts[row + _ONE]
            for index in range(len(rows)):
                count, weight, target = fetched[index, 0], fetched[index, 1], fetched[index, 2]
                for place in range(np.uint64(fetched[index, 3]), np.uint64(fetched[index, 4])):
                    cell = cells[place]
                    sums[cell, 0] += count
                    sums[cell, 1] += weight
                    sums[cell, 2] += target
    return histograms


@compiled
def _sum_roots(statistics: np.ndarray, cells: np.ndarray, row_starts: np.ndarray, width: int) -> np.ndarray:
    """They share every row, so one vector addition serves all the trees."""
    trees, rows, _ = statistics.shape
    side_by_side, own = np.zeros((width, 3 * trees), np.int64), np.empty(3 * trees, np.int64)
    for row in range(rows):
        for tree in range(trees):
            for channel in range(3):
                own[3 * tree + channel] = statistics[tree, row, channel]
        for place in range(row_starts[row], row_starts[row + 1]):
            cell = cells[place]
            for lane in range(len(own)):
                side_by_side[cell, lane] += own[lane]
    return np.ascontiguousarray(side_by_side.reshape(width, trees, 3).transpose(1, 0, 2))


@compiled
def _fill_left_out(histograms: np.ndarray, starts: np.ndarray, left_out: np.ndarray) -> None:
    totals = np.empty((len(left_out), 3), np.int64)
    for histogram in histograms:
        for column in range(len(left_out)):
            count = weight = target = 0
            for cell in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                count, weight, target = (
                    count + histogram[cell, 0],
                    weight + histogram[cell, 1],
                    target + histogram[cell, 2],
                )
            totals[column, 0], totals[column, 1], totals[column, 2] = count, weight, target
            for channel in range(3 * (column > 0)):
                histogram[left_out[column], channel] = totals[0, channel] - totals[column, channel]


@compiled
def _add_to_rows(scores: np.ndarray, order: np.ndarray, spans: np.ndarray, values: np.ndarray) -> None:
    for leaf in range(len(spans)):
        tree, first, end = spans[leaf]
        for row in order[tree, first:end]:
            scores[row, tree] += values[leaf]
