import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.best_first import Shape, grow_best_first
from fedsharc.models.trees.level_wise import Limits, grow
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.loops import add_leaf_values, count_classes, find_leaves, mean_leaf_values
from fedsharc.models.trees.losses import softmax_statistics
from fedsharc.models.trees.nodes import UNIT, Trees, bin_starts
from fedsharc.models.trees.partition import Cells, Columns, Partition


def grown(codes, targets, limits):
    """One tree on rows of weight 1, and how many times it asked."""
    columns, starts = np.arange(codes.shape[1]), bin_starts(np.full(codes.shape[1], 32))
    statistics = np.column_stack([np.ones(len(codes)), np.full(len(codes), UNIT), UNIT * targets]).astype(np.int64)[
        None
    ]
    asks, rows = [], Columns(codes)
    partition, cells = Partition(rows, 1), Cells(rows, columns, starts)

    def ask(trees, leaves):
        asks.append(leaves)
        return partition.follow(trees).histograms(leaves, cells, statistics)

    return grow(ask(Trees.stumps(1), np.zeros(1, np.int32)), ask, columns, starts, limits), len(asks)


def predict(trees, codes):
    scores = np.zeros((len(codes), 1))
    add_leaf_values(scores, codes, trees.roots, trees.splits, trees.value)
    return scores[:, 0]


def test_a_stump_by_hand():
    codes = np.array([[3]] * 30 + [[7]] * 20, np.uint8)
    trees, _ = grown(codes, np.array([1.0] * 30 + [-2.0] * 20), Limits(depth=1, l2=10))
    assert (trees.threshold[0], trees.rows.tolist()) == (3, [50, 30, 20])
    assert predict(trees, np.array([[0], [9], [MISSING]], np.uint8)) == pytest.approx([30 / 40, -40 / 30, 30 / 40])


@pytest.mark.parametrize("side", [1.0, -1.0])
def test_missing_values_go_where_they_fit(side):
    codes = np.array([[3]] * 30 + [[7]] * 40 + [[MISSING]] * 10, np.uint8)
    trees, _ = grown(codes, np.array([1.0] * 30 + [-1.0] * 40 + [side] * 10), Limits(depth=1))
    assert predict(trees, codes[-1:]) == [side]


def test_with_equal_weights_it_grows_scikit_learns_regression_tree():
    rng = np.random.default_rng(0)
    codes = rng.integers(32, size=(2000, 5)).astype(np.uint8)
    targets = codes[:, 0] // 11 + codes[:, 1] // 16 + rng.normal(size=2000)
    trees, asks = grown(codes, targets, Limits(depth=4))
    theirs = DecisionTreeRegressor(max_depth=4, min_samples_leaf=20).fit(codes, targets).predict(codes)
    np.testing.assert_allclose(predict(trees, codes), theirs, atol=1e-5)
    assert (asks, trees.rows.min() >= 20) == (4, True)


def test_softmax_statistics_by_hand():
    statistics, loss = softmax_statistics(np.log([[1.0, 3.0]]), np.array([0]), np.array([2.0, 1.0]))
    assert (statistics[:, 0] / [1, UNIT, UNIT]).tolist() == [[1, 0.375, 1.5], [1, 0.375, -1.5]]
    assert loss / UNIT == pytest.approx(2 * np.log(4), abs=1e-6)


def test_the_hierarchy_by_hand():
    # Benign at even odds. Of the two attacks, the first scores 3/4 and the second 1/4.
    link, scores = Link(benign=0), np.log([[1.0, 3.0, 1 / 3]])
    np.testing.assert_allclose(np.exp(link.logits(scores)), [[0.5, 0.375, 0.125]])
    np.testing.assert_allclose(link.scores(np.array([[0.5, 0.375, 0.125]])), scores, atol=1e-4)
    of_attack, of_benign = (
        link.statistics(scores, np.array([label]), np.ones(3))[0][:, 0] / [1, UNIT, UNIT] for label in (1, 0)
    )
    assert of_attack.tolist() == [[1, 0.25, -0.5], [1, 0.1875, 0.25], [1, 0.1875, -0.25]]
    assert of_benign.tolist() == [[1, 0.25, 0.5], [0, 0, 0], [0, 0, 0]]


def test_with_room_for_every_leaf_best_first_grows_scikit_learns_tree():
    rng = np.random.default_rng(1)
    codes, sizes = rng.integers(32, size=(900, 4)).astype(np.uint8), np.full(4, 32)
    labels = codes[:, 0] // 11 + codes[:, 1] // 16 + rng.integers(6, size=900)  # many classes, so no ties

    def ask(trees, asked, columns):
        leaves = trees.roots, trees.splits, asked, columns, bin_starts(sizes[columns.ravel()])
        return count_classes(codes, labels, 900, np.ones((1, 900), np.uint8), *leaves, 9)

    weights = rng.uniform(0.5, 2, 9)
    trees = grow_best_first(ask, sizes, weights, Shape(trees=1, leaves=99, columns=4), rng)
    theirs = DecisionTreeClassifier(min_samples_leaf=20).fit(codes, labels, weights[labels]).predict_proba(codes)
    np.testing.assert_allclose(mean_leaf_values(codes, trees.roots, trees.splits, trees.value), theirs, atol=1e-5)


@pytest.mark.parametrize("rows", [0, 1, 1300])
@pytest.mark.parametrize("depth", [0, 1, 4])
def test_a_partitions_histograms_and_scores_equal_plain_sums(rows, depth):
    rng, columns, starts = np.random.default_rng(0), np.array([0, 2, 3]), bin_starts(np.full(3, 32))
    # The commonest code is a bin in one column, and the missing one in another.
    codes = np.where(
        rng.random((1300, 4)) < [0.1, 0.2, 0.6, 0.6], [MISSING, MISSING, MISSING, 5], rng.integers(32, size=(1300, 4))
    )
    codes, statistics = codes.astype(np.uint8), rng.integers(-99, 99, (2, rows, 3))
    parts = [grown(codes, np.sin(codes[:, column]) + rng.normal(size=1300), Limits(depth))[0] for column in (0, 2)]
    trees, codes = roots_first(Trees.join(parts)), codes[:rows]
    partition = Partition(by_column := Columns(codes), 2).follow(trees)
    leaves = np.flatnonzero(trees.feature < 0)[::-1]
    expected, scores = np.zeros((len(trees.feature), starts[-1], 3), np.int64), np.zeros((2, rows, 2))
    for root, own in zip(trees.roots, statistics, strict=True):
        cells = np.minimum(starts[:-1] + codes[:, columns], starts[1:] - 1)
        np.add.at(expected, (find_leaves(codes, root, trees.splits)[:, None], cells), own[:, None])
    assert (partition.histograms(leaves, Cells(by_column, columns, starts), statistics) == expected[leaves]).all()
    partition.add_leaf_values(scores[0])
    add_leaf_values(scores[1], codes, trees.roots, trees.splits, trees.value)
    assert (scores[0] == scores[1]).all()


def roots_first(trees):
    order = np.append(trees.roots, np.setdiff1d(np.arange(len(trees.feature)), trees.roots))
    moved = {name: values[order] for name, values in trees if name != "roots"}
    places = np.argsort(order).astype(np.int32)
    return Trees(**moved | {"roots": places[trees.roots], "left": places[moved["left"]]})


def test_a_partition_goes_on_only_with_trees_that_have_its_splits():
    rng = np.random.default_rng(0)
    codes = rng.integers(32, size=(500, 3)).astype(np.uint8)
    targets = codes[:, 0] + rng.normal(size=500)
    early, late, other = (
        grown(codes, own, Limits(depth))[0] for own, depth in ((targets, 2), (targets, 4), (1.0 * codes[:, 1], 4))
    )
    partition, scores = Partition(Columns(codes), 1).follow(early), np.zeros((500, 1))
    assert (partition.can_follow(late), partition.can_follow(other)) == (True, False)
    partition.follow(late).add_leaf_values(scores)
    assert not partition.can_follow(early)
    assert (scores[:, 0] == predict(late, codes)).all()
