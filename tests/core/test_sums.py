import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsharc.core import rings, sums
from fedsharc.core.errors import RunError
from fedsharc.core.sums import Sum

REPLY = {"x": Sum.of_reals(1)}


def total(values):
    totals = sums.zeros(REPLY, np.int64)
    for value in values:
        rings.add(rings.rings_for(REPLY, None), totals, sums.encode(REPLY, {"x": np.array([value])}))
    return sums.decode(REPLY, totals)["x"][0]


def test_fixed_point_by_hand():
    assert sums.encode({"x": Sum((3,), scale=4)}, {"x": np.array([1.0, -0.3, 0.1])})["x"].tolist() == [4, -1, 0]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.randoms())
def test_a_total_is_the_same_in_any_order(values, random):
    assert total(values) == total(random.sample(values, len(values))) == pytest.approx(sum(values), abs=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e27, 2.0**28 + 1])
def test_a_value_that_does_not_fit_is_an_error_and_is_never_clipped(value):
    with pytest.raises(RunError, match="not finite or is out of bounds"):
        sums.encode(REPLY, {"x": np.array([value])})


def test_a_total_past_its_bound_is_an_error():
    with pytest.raises(RunError, match="total x"):
        total([2.0**28, 1.0])


def test_a_scale_that_could_overflow_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        Sum((1,), scale=2**40)
