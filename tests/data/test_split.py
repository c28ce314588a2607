import numpy as np
import pytest

from fedsharc.data.row_draws import mix
from fedsharc.data.row_hashes import hash_rows
from fedsharc.data.split import assign_parts, first_copies
from tests.federations import rows_of

ROWS = rows_of(np.random.default_rng(0).normal(size=(20_000, 3)), np.zeros(20_000, int))


def test_the_hash_is_splitmix64():
    assert mix(np.uint64(0)) == 0xE220A8397B1DCDAF


def test_the_hash_follows_column_names_and_not_their_order():
    a, b, c = ROWS.values.T
    assert (hash_rows({"a": a, "b": b, "c": c}) == hash_rows({"c": c, "b": b, "a": a})).all()
    assert not (hash_rows({"a": a, "b": b, "c": c}) == hash_rows({"c": a, "b": b, "a": c})).any()


@pytest.mark.parametrize(
    ("test_share", "shares"), [(0.2, [0.7, 0.1, 0.2]), (0.6, [0.35, 0.05, 0.6]), (0, [0.875, 0.125])]
)
def test_shares(test_share, shares):
    assert np.bincount(assign_parts(ROWS.hashes, 0, test_share)) / len(ROWS) == pytest.approx(shares, abs=0.01)


def test_a_rows_part_depends_on_the_seed_but_not_on_its_label_or_company():
    few = rows_of(ROWS.values[:100], np.ones(100, int))
    assert (assign_parts(few.hashes, 0) == assign_parts(ROWS.hashes, 0)[:100]).all()
    assert (assign_parts(few.hashes, 1) != assign_parts(few.hashes, 0)).any()


def test_equal_rows_count_at_most_ten_times():
    rows = rows_of([[1]] * 28 + [[2]] * 4, [0] * 25 + [1] * 7)
    assert first_copies(rows.hashes, rows.labels).tolist() == [True] * 10 + [False] * 15 + [True] * 7
