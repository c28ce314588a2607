import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.partitions import deal
from fedsharc.simulations.site_files import split_into_files
from tests.federations import PLAIN, sites_of


def counts(class_rows, **changes):
    """[part, site, class], for validation rows that are half as many as the training rows."""
    labels = np.repeat(np.arange(len(class_rows)), class_rows)
    strata, parts = np.r_[labels, labels[::2]], np.repeat([0, 1], [len(labels), len(labels[::2])])
    settings = resolve_settings(changes)
    table = np.zeros((2, settings.sites, len(class_rows)), int)
    np.add.at(table, (parts, deal(strata, parts, settings), strata), 1)
    return table


def assigned(frame, test=None, **changes):
    found = assign(resolve_settings({"data": "frame", "test": ["frame"] * (test is not None)} | changes), frame, test)
    labels, sites = np.array(found.dataset.layout.label_names)[found.dataset.labels], np.array(found.names)[found.sites]
    return pd.DataFrame({"label": labels, "part": found.parts, "site": sites}).query("part >= 0")


@given(st.sampled_from(["iid", "dirichlet", "quantity", "classes"]), st.integers(2, 8), st.integers(0, 1000))
def test_every_row_goes_to_one_site_and_the_parts_share_their_proportions(partition, sites, seed):
    train, validation = counts([600, 300, 0, 3], partition=partition, sites=sites, seed=seed)
    assert train.sum(axis=0).tolist() == [600, 300, 0, 3]
    assert np.abs(train / 2 - validation).max() <= 2
    assert train.sum(axis=1).min() >= 20


def test_iid_sites_are_equal_in_size_and_mix():
    held = counts([101] * 8, sites=10)[0]
    assert np.ptp(held) == np.ptp(held.sum(axis=1)) == 1


def test_a_smaller_alpha_is_more_skewed():
    def largest_share(alpha):
        return counts([1000] * 8, partition="dirichlet", dirichlet_alpha=alpha)[0].max(axis=0).mean() / 1000

    assert largest_share(0.1) > 0.5 > 0.15 > largest_share(100)


@pytest.mark.parametrize("each", [1, 2, 8])
def test_each_site_holds_exactly_k_classes(each):
    assert set((counts([500] * 8, partition="classes", classes_per_site=each)[0] > 0).sum(axis=1)) == {each}


def test_quantity_skew_changes_the_sizes_and_not_the_mix():
    held = counts([3000, 1000], partition="quantity", dirichlet_alpha=0.2)[0]
    assert held.sum(axis=1).max() > 20 * held.sum(axis=1).min()
    assert np.abs(held[:, 0] - 3 * held[:, 1]).max() <= 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"partition": "dirichlet", "dirichlet_alpha": 0.01}, "cannot give 20 sites 20 each"),
        ({"partition": "dirichlet", "dirichlet_alpha": 0.01, "smallest_site": 1}, "none of 1,000 .*Raise --alpha"),
        ({"partition": "classes", "classes_per_site": 1, "sites": 2}, "Choose from 2 to 3"),
    ],
)
def test_an_impossible_partition_names_the_limit(changes, message):
    with pytest.raises(InputError, match=message):
        counts([100, 97, 3], **{"sites": 20} | changes)


def test_skew_can_follow_the_fine_labels_whatever_the_task(traffic):
    rows = assigned(traffic, task="binary", partition="classes", classes_per_site=1, skew_by="fine", sites=14)
    assert rows.groupby("site").label.nunique().tolist() == [1] * 14


def test_one_site_for_each_value_of_a_column_and_unplaced_test_rows_follow_their_class(traffic):
    frame = traffic.assign(plant=np.where(traffic.Label == "SqlInjection", "north", "south"))
    rows = assigned(frame, frame.assign(plant="elsewhere"), partition="column", site_column="Plant")
    assert ((rows.site == "north") == (rows.label == "SqlInjection")).all()
    with pytest.raises(InputError, match="the site 'tiny' has 1 training rows"):
        assigned(frame.assign(plant=["tiny", *frame.plant[1:]]), frame, partition="column", site_column="plant")


def test_a_class_that_is_left_out_keeps_its_test_rows(traffic):
    rows = assigned(traffic, leave_out="dos")
    assert set(rows.part[rows.label.str.startswith("DoS")]) == {2}
    assert set(rows.part[rows.label.str.startswith("DDoS")]) == {0, 1, 2}


def test_flipping_changes_only_the_attackers_training_labels(traffic):
    changed = []
    for honest, site in zip(sites_of(traffic, sites=4), sites_of(traffic, sites=4, flipping_sites=1), strict=True):
        assert (site.rows.validation.labels == honest.rows.validation.labels).all()
        changed.append(set((site.rows.train.labels - honest.rows.train.labels) % 8))
    assert sorted(map(list, changed)) == [[0], [0], [0], [1]]


def test_the_files_of_a_split_reproduce_the_simulation(traffic_files, tmp_path):
    method = PLAIN | {"fixed_features": ["Rate", "AVG"], "top_k": 0, "sites": 3}
    first = fedsharc.simulate(traffic_files[0], out=tmp_path / "first", partition="dirichlet", **method)
    split_into_files({}, first.path / "settings.toml", tmp_path / "sites")
    files = {"data": tmp_path / "sites" / "train", "test": tmp_path / "sites" / "test", "partition": "files"}
    again = fedsharc.simulate(out=tmp_path / "again", **files, **method)
    assert again.model.bundle.fingerprint() == first.model.bundle.fingerprint()
    assert again.summary.sites == first.summary.sites


def test_a_sites_name_cannot_lead_out_of_the_folder(traffic, tmp_path):
    traffic.assign(plant="../../up").to_csv(tmp_path / "rows.csv")
    split_into_files(
        {"data": str(tmp_path / "rows.csv"), "partition": "column", "site_column": "plant"}, None, tmp_path / "out"
    )
    written = sorted(tmp_path.rglob("*.parquet"))
    assert [file.parent for file in written] == [tmp_path / "out" / "test", tmp_path / "out" / "train"]
    assert sum(len(pd.read_parquet(file)) for file in written) == len(traffic)


def test_leaving_a_class_out_does_not_move_the_others(traffic):
    def held(**changes):
        dealt = assign(resolve_settings({"data": "frame", "sites": 3, "partition": "dirichlet"} | changes), traffic)
        return pd.crosstab(dealt.classes[dealt.parts == 0], dealt.sites[dealt.parts == 0])

    whole, without = held(), held(leave_out="BruteForce")
    assert len(without) == len(whole) - 1
    assert (whole.loc[without.index] - without).abs().to_numpy().max() <= 1
