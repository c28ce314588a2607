import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsharc.shared.data.split import PARTS, Split
from fedsharc.shared.errors import InputError
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.partitions import deal
from tests.federations import rows_of


def dealt(class_rows, **changes):
    labels = np.repeat(np.arange(len(class_rows)), class_rows)
    rows = rows_of(np.arange(len(labels))[:, None], labels)
    return deal(Split(rows, rows.take(slice(None, None, 2)), rows), len(class_rows), resolve_settings(changes))


def counts(sites, part="train"):
    return np.array([np.bincount(site[part].labels, minlength=8) for site in sites])


@given(st.sampled_from(["iid", "dirichlet"]), st.integers(1, 8), st.integers(0, 1000))
def test_every_row_goes_to_one_site_and_the_parts_share_their_proportions(partition, sites, seed):
    parts = dealt([600, 300, 3, 0], partition=partition, sites=sites, seed=seed)
    for part, rows in zip(PARTS, (903, 452, 903), strict=True):
        held = np.concatenate([site[part].values[:, 0] for site in parts])
        assert len(held) == len(set(held)) == rows
    assert np.abs(counts(parts) / 2 - counts(parts, "validation")).max() <= 2
    assert counts(parts).sum(axis=1).min() >= 20


def test_iid_sites_are_equal_in_size_and_mix():
    held = counts(dealt([101] * 8, sites=10))
    assert np.ptp(held) == np.ptp(held.sum(axis=1)) == 1


def test_a_smaller_alpha_is_more_skewed():
    def largest_share(alpha):
        return counts(dealt([1000] * 8, partition="dirichlet", dirichlet_alpha=alpha)).max(axis=0).mean() / 1000

    assert largest_share(0.1) > 0.5 > 0.15 > largest_share(100)


@pytest.mark.parametrize(
    ("smallest", "message"), [(20, "cannot give 20 sites 20 each"), (1, "none of 1,000 draws.*Raise --alpha")]
)
def test_an_impossible_partition_names_the_limit(smallest, message):
    with pytest.raises(InputError, match=message):
        dealt([100, 97, 3], sites=20, partition="dirichlet", dirichlet_alpha=0.01, smallest_site=smallest)
