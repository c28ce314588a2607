"""Boruta's forests, compiled. Their trees are so small that scikit-learn would spend most of its time around them.

A tree is int32 [nodes, (feature, threshold, left child, class)]; a leaf's feature is -1. Boruta needs no more.
"""

import math

import numpy as np

from fedsharc.core.compiled import compiled

_DEPTH = 10
# Caps on one tree's work, which make a large site no slower than a small one.
_MAX_BAGGED, _MAX_OUT_OF_BAG = 1000, 300


@compiled
def forest_votes(columns: np.ndarray, labels: np.ndarray, trees: int, rng: np.random.Generator) -> np.ndarray:
    """[rows, classes]: each row's votes from the trees that did not see it. `columns` is [features, rows]."""
    order, starts = _by_class(labels)
    votes = np.zeros((len(labels), len(starts) - 1))
    for _ in range(trees):
        predicted = predict(_grow_on_half(columns, labels, order, starts, rng), columns, order)
        for label in range(len(starts) - 1):
            for place in range(starts[label] + 1, starts[label + 1], 2):
                votes[order[place], predicted[place]] += 1
    return votes


@compiled
def forest_falls(columns: np.ndarray, labels: np.ndarray, trees: int, rng: np.random.Generator) -> np.ndarray:
    """[trees, features]: `accuracy_falls` on rows that the tree did not see."""
    order, starts = _by_class(labels)
    falls = np.empty((trees, len(columns)))
    for index in range(trees):
        tree = _grow_on_half(columns, labels, order, starts, rng)
        unseen = _balanced_sample(order, starts, 1, min(len(labels) // 2, _MAX_OUT_OF_BAG), rng)
        donors = unseen.copy()
        _shuffle(donors, rng)
        for feature, fall in enumerate(accuracy_falls(tree, columns, labels, unseen, donors)):
            falls[index, feature] = fall
    return falls


@compiled
def _by_class(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows, class after class, and where each class starts and the last ends."""
    order, starts, taken = np.empty(len(labels), np.int64), np.zeros(labels.max() + 2, np.int64), 0
    for label in range(len(starts) - 1):
        for row in range(len(labels)):
            if labels[row] == label:
                order[taken], taken = row, taken + 1
        starts[label + 1] = taken
    return order, starts


@compiled
def _grow_on_half(
    columns: np.ndarray, labels: np.ndarray, order: np.ndarray, starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """It shuffles each class's part of `order`, and sees the rows at the even places of that."""
    for label in range(len(starts) - 1):
        _shuffle(order[starts[label] : starts[label + 1]], rng)
    bag = _balanced_sample(order, starts, 0, min(len(labels) // 2, _MAX_BAGGED), rng)
    return grow_tree(columns, labels, bag, int(math.sqrt(len(columns))), _DEPTH, rng)


@compiled
def _balanced_sample(
    order: np.ndarray, starts: np.ndarray, half: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Equally many rows of each class, from the even places of its part of `order`, or with `half` 1 the odd ones."""
    classes = len(starts) - 1
    drawn = np.empty(-(-size // classes) * classes, np.int64)
    for place in range(len(drawn)):
        first, end = starts[place % classes] + half, starts[place % classes + 1]
        drawn[place] = order[first + 2 * int(rng.random() * ((end - first + 1) // 2))]
    return drawn


@compiled
def _shuffle(rows: np.ndarray, rng: np.random.Generator) -> None:
    """Numba takes seconds to compile the generator's own."""
    for place in range(1, len(rows)):
        other = int(rng.random() * (place + 1))
        rows[place], rows[other] = rows[other], rows[place]


@compiled
def grow_tree(
    columns: np.ndarray, labels: np.ndarray, bag: np.ndarray, tried: int, depth: int, rng: np.random.Generator
) -> np.ndarray:
    """By Gini impurity, on the rows `bag` of the codes [features, rows]. A split tries `tried` features that vary."""
    tree, spans = np.full((2 * len(bag), 4), -1, np.int32), np.zeros((2 * len(bag), 3), np.int64)
    rows, features, classes = bag.copy(), np.arange(len(columns)), labels.max() + 1
    totals = np.zeros(classes, np.int64)
    left = np.zeros(classes, np.int64)
    counts = np.zeros((256, classes + 1), np.int32)
    spans[0, 1], node, nodes = len(bag), 0, 1
    while node < nodes:
        start, end, level = spans[node]
        totals[:] = 0
        for place in range(start, end):
            totals[labels[rows[place]]] += 1
        tree[node, 3], best, varying = totals.argmax(), 0.0, 0
        for turn in range(len(features) if level < depth and totals.max() < end - start else 0):
            other = turn + int(rng.random() * (len(features) - turn))
            features[turn], features[other] = features[other], features[turn]
            purity, threshold = _best_cut(columns[features[turn]], labels, rows[start:end], totals, left, counts)
            if purity > best:
                best, tree[node, 0], tree[node, 1] = purity, features[turn], threshold
            varying += purity > 0
            if varying == tried:
                break
        if best:
            middle = start
            for place in range(start, end):
                if columns[tree[node, 0], rows[place]] <= tree[node, 1]:
                    rows[place], rows[middle] = rows[middle], rows[place]
                    middle += 1
            tree[node, 2] = nodes
            spans[nodes], spans[nodes + 1] = (start, middle, level + 1), (middle, end, level + 1)
            nodes += 2
        node += 1
    return tree[:nodes]


@compiled
def _best_cut(
    codes: np.ndarray, labels: np.ndarray, rows: np.ndarray, totals: np.ndarray, left: np.ndarray, counts: np.ndarray
) -> tuple[float, int]:
    """The purity, or 0 for a constant column, and the threshold. `counts` is all zeros before and after."""
    lowest, highest = 255, 0
    for row in rows:
        counts[codes[row], labels[row]] += 1
        counts[codes[row], -1] += 1
        lowest, highest = min(lowest, codes[row]), max(highest, codes[row])
    left[:] = 0
    best, threshold, taken, previous, purity = 0.0, 0, 0, 0, 0.0
    for code in range(lowest, highest + 1):
        if counts[code, -1]:
            if purity > best:
                best, threshold = purity, (previous + code) // 2
            taken, previous, left_squares, right_squares = taken + counts[code, -1], code, 0, 0
            counts[code, -1] = 0
            for label in range(len(totals)):
                left[label] += counts[code, label]
                counts[code, label] = 0
                left_squares += left[label] ** 2
                right_squares += (totals[label] - left[label]) ** 2
            purity = left_squares / taken + right_squares / max(len(rows) - taken, 1)
    return best, threshold


@compiled
def predict(tree: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    predicted = np.empty(len(rows), np.int64)
    for place, row in enumerate(rows):
        node = 0
        while tree[node, 0] >= 0:
            node = tree[node, 2] + (columns[tree[node, 0], row] > tree[node, 1])
        predicted[place] = tree[node, 3]
    return predicted


@compiled
def accuracy_falls(
    tree: np.ndarray, columns: np.ndarray, labels: np.ndarray, rows: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """For each feature, how much accuracy on `rows` falls when each takes its donor's value.

    Only the features on a row's own path can change its class, and only from where they first stand.
    """
    falls = np.zeros(len(columns))
    last_tried = np.full(len(columns), -1)
    was_right = predict(tree, columns, rows) == labels[rows]
    for place, row in enumerate(rows):
        node = 0
        while tree[node, 0] >= 0:
            shuffled, other = tree[node, 0], node
            if last_tried[shuffled] != place:
                while tree[other, 0] >= 0:
                    code = columns[tree[other, 0], donors[place] if tree[other, 0] == shuffled else row]
                    other = tree[other, 2] + (code > tree[other, 1])
                falls[shuffled] += int(was_right[place]) - int(tree[other, 3] == labels[row])
                last_tried[shuffled] = place
            node = tree[node, 2] + (columns[shuffled, row] > tree[node, 1])
    return falls / len(rows)
