import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsharc.core import rings, sums
from fedsharc.core.errors import RunError
from fedsharc.core.rings import Pool, Ring, rings_for
from fedsharc.core.sums import Sum

POOL = Pool(rows=1000, sites=3)


@pytest.mark.parametrize(
    ("expected", "pool", "ring"),
    [
        (Sum.of_counts(2, mean_row=1), Pool(rows=65_535, sites=3), (np.uint16, 1)),
        (Sum.of_counts(2, mean_row=1), Pool(rows=65_536, sites=3), (np.uint32, 1)),
        (Sum.of_counts(2), POOL, (np.uint32, 1)),
        (Sum.of_counts(2, mean_row=1), None, (np.int64, 1)),
        (Sum.of_reals(2, mean_row=1), POOL, (np.int64, 1)),
        (Sum((2,), scale=32_764, mean_row=1, fewest_bits=16), POOL, (np.int16, 1000)),
        (Sum((2,), scale=32_764, mean_row=1, fewest_bits=16), Pool(rows=1000, sites=2000), (np.int32, 1)),
        (Sum((2,), per_row=2**22, mean_row=2**21), POOL, (np.int32, 1)),
    ],
)
def test_rings_by_hand(expected, pool, ring):
    assert rings_for({"x": expected}, pool)["x"] == Ring(expected, *ring)


@given(st.lists(st.floats(-1, 1), min_size=3, max_size=3), st.integers(0, 2**63))
def test_a_masked_total_equals_the_plain_one_and_is_off_by_half_a_step_for_each_site(means, mask):
    reply = {"x": Sum.of_reals(1, mean_row=1, fewest_bits=16), "n": Sum.of_counts(1, mean_row=1)}
    wire, rows = rings_for(reply, POOL), [500, 499, 1]
    sent = [
        rings.narrow(wire, sums.encode(reply, {"x": [mean * count], "n": [count]}))
        for mean, count in zip(means, rows, strict=True)
    ]
    masks = np.array([mask, mask, -2 * mask % 2**64], np.uint64)
    masked = [rings.unflatten(wire, rings.flatten(wire, own) + pad) for own, pad in zip(sent, masks, strict=True)]
    total = rings.widen(wire, rings.unflatten(wire, sum(rings.flatten(wire, own) for own in masked)))
    assert total["x"] == sum(rings.widen(wire, own)["x"] for own in sent) and total["n"] == 1000
    assert sums.decode(reply, total)["x"][0] == pytest.approx(np.dot(means, rows), abs=1.51 * 1000 / 32_764)
    assert rings.size(wire) == sum(array.nbytes for array in masked[0].values()) == 4


def test_a_value_that_does_not_fit_its_ring_is_an_error():
    with pytest.raises(RunError, match="out of bounds"):
        rings.narrow({"x": Ring(Sum.of_counts(1), np.uint16)}, {"x": np.array([65_536])})
