import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import rankdata

from fedsharc.core.limits import MIN_ROWS
from fedsharc.features import histograms
from fedsharc.features.encoding import RankEncoding


def distribution_of(column):
    values, labels = np.asarray(column, np.float32)[:, None], np.zeros(len(column), int)
    grid = histograms.first_grid(1)
    for _ in range(3):
        grid = histograms.refine(grid, histograms.count_cells(values, labels, 1, grid))
    return histograms.merge_cells(
        grid, histograms.count_cells(values, labels, 1, grid), np.array([len(labels)])
    ), values


@given(arrays(np.float32, st.integers(1, 12), elements=st.floats(width=32, allow_infinity=False)), st.integers(1, 30))
def test_bins_hold_what_the_counts_say_and_none_is_small(distinct, copies):
    distribution, values = distribution_of(distinct.repeat(copies))
    counts = np.bincount(distribution.bins.codes(values)[:, 0], minlength=256)
    assert counts.tolist() == distribution.counts[0, 0].tolist()
    size = distribution.bins.sizes[0]
    assert size == 1 or counts[:size].min() >= MIN_ROWS


def test_ranks_follow_the_pooled_ranks_over_thirty_orders_of_magnitude():
    distribution, values = distribution_of(10 ** np.random.default_rng(0).uniform(-3, 27, 20_000))
    ranks = RankEncoding.fit(distribution).apply(values)[:, 0]
    assert np.abs(ranks - rankdata(values[:, 0]) / len(values)).max() < 0.02


def test_close_values_far_from_zero_are_told_apart():
    distribution, values = distribution_of(8.3e7 + 1000 * np.arange(3).repeat(50))
    assert distribution.bins.codes(values)[::50, 0].tolist() == [0, 1, 2]


def test_a_missing_value_takes_the_middle_rank():
    distribution, _ = distribution_of([1] * 30 + [2] * 30 + [3] * 30)
    ranks = RankEncoding.fit(distribution).apply(np.array([[1], [2], [3], [np.nan], [1e9]], np.float32))
    np.testing.assert_allclose(ranks[:, 0], [1 / 6, 1 / 2, 5 / 6, 1 / 2, 5 / 6], rtol=1e-6)


def test_drawn_rows_follow_the_histogram():
    distribution, _ = distribution_of([0] * 75 + [8] * 25)
    assert sorted(distribution.draw(0, 4, np.random.default_rng(0))[:, 0]) == [0, 0, 0, 8]


def test_cells_by_hand():
    grid = np.array([[0, 1, 2, 4], [0, 1, np.inf, np.inf]], np.float32)
    values = np.array([-np.inf, -1, 0, 1, 1.5, 2, 4, np.inf, np.nan, 1], np.float32)[:, None].repeat(2, axis=1)
    counts = histograms.count_cells(values, np.array([0] * 9 + [2]), 3, grid)
    assert counts.tolist() == [[[3, 2, 3, 1], [8, 0, 0, 1]], [[0] * 4] * 2, [[0, 1, 0, 0], [1, 0, 0, 0]]]
