import numpy as np
import pytest

from fedsharc.models.trees.oblivious import ObliviousTrees
from fedsharc.models.trees.oblivious_loops import bounded_leaf_sums

TREE = ObliviousTrees(
    columns=np.array([[0, 2]], np.int32),
    thresholds=np.array([[1, 4]], np.uint8),
    values=np.array([[[1], [2], [4], [8]]], np.float32),
)
CODES = np.array([[1, 9, 4], [2, 9, 4], [0, 9, 5], [255, 9, 255]], np.uint8)


def scores_of(trees, codes):
    trees.add_to(scores := np.zeros((len(codes), 1)), codes)
    return scores.ravel().tolist()


def test_each_level_gives_one_bit_of_the_leaf():
    assert scores_of(TREE, CODES) == [1, 2, 4, 8]


def test_a_level_on_a_column_that_goes_is_averaged_out():
    restricted = TREE.restricted([2, 1], np.array([[[3.0], [1], [1], [1]]]))
    assert scores_of(restricted, CODES[:, [2, 1]]) == [1.25, 1.25, 6, 6]


def test_a_rows_sums_by_hand():
    # At even odds the gradient is (0.5, -0.5) and the Hessian (0.25, 0.25), with a joint length of 0.7906.
    arguments = np.zeros((1, 2)), CODES[1:2], np.array([0]), np.array([0.5, 1]), TREE.columns, TREE.thresholds
    found = bounded_leaf_sums(*arguments, 0.1)[0]
    assert found[1].ravel() == pytest.approx(0.5 / 0.7906 * np.array([0.5, -0.5, 0.25, 0.25]), abs=1e-4)
    assert not found[[0, 2, 3]].any()
    assert bounded_leaf_sums(*arguments, 1.0)[0, 1].ravel().tolist() == [0.25, -0.25, 0.125, 0.125]
