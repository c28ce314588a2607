import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from fedsharc.shared.histograms import MISSING
from fedsharc.shared.trees.grower import Limits, grow
from fedsharc.shared.trees.loops import add_leaf_values, fill_histograms, softmax_statistics
from fedsharc.shared.trees.nodes import UNIT, Trees, bin_starts


def grown(codes, targets, limits):
    """One tree on rows of weight 1, and how many times it asked."""
    columns, starts = np.arange(codes.shape[1]), bin_starts(np.full(codes.shape[1], 32))
    statistics = np.column_stack([np.ones(len(codes)), np.full(len(codes), UNIT), UNIT * targets]).astype(np.int64)[
        None
    ]
    asks = []

    def ask(trees, leaves):
        asks.append(leaves)
        return fill_histograms(codes, statistics, trees.roots, trees.splits, leaves, columns, starts)

    return grow(ask(Trees.stumps(1), np.zeros(1, np.int32)), ask, columns, starts, limits), len(asks)


def predict(trees, codes, target=0):
    scores = np.zeros((len(codes), 1))
    add_leaf_values(scores, codes, trees.roots, trees.splits, trees.value[:, target:].copy())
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


def test_on_one_hot_labels_it_grows_scikit_learns_classification_tree():
    rng = np.random.default_rng(0)
    codes = rng.integers(32, size=(2000, 5)).astype(np.uint8)
    labels = (codes[:, 0] // 11 + codes[:, 1] // 16 + (rng.random(2000) < 0.3)) % 3
    trees, asks = grown(codes, np.eye(3)[labels], Limits(depth=4))
    theirs = DecisionTreeClassifier(max_depth=4, min_samples_leaf=20).fit(codes, labels).predict_proba(codes)
    np.testing.assert_allclose(np.column_stack([predict(trees, codes, label) for label in range(3)]), theirs, atol=1e-6)
    assert (asks, trees.rows.min() >= 20) == (4, True)


def test_softmax_statistics_by_hand():
    statistics, loss = softmax_statistics(np.log([[1.0, 3.0]]), np.array([0]), np.array([2.0, 1.0]))
    assert (statistics[:, 0] / [1, UNIT, UNIT]).tolist() == [[1, 0.375, 1.5], [1, 0.375, -1.5]]
    assert loss / UNIT == pytest.approx(2 * np.log(4), abs=1e-6)
