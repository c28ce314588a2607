import json

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.client.own_rows import OwnRows
from fedsharc.client.site_files import SiteFiles
from fedsharc.core.errors import InputError
from fedsharc.data.options import DataOptions
from fedsharc.data.parts import TEST, TRAIN
from fedsharc.data.split import part_shares
from fedsharc.packets.capture import Capture
from fedsharc.packets.injection import training_rows as injection
from fedsharc.packets.injection.attacks import ATTACKS
from fedsharc.packets.time_ranges import read_time_ranges
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.site_files import split_into_files
from tests import traffic
from tests.captures import START
from tests.deployments import cli
from tests.traffic import PHONE, PLUG, capture_of


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr(injection, "_EPISODES", 20)
    monkeypatch.setattr(injection, "_BURSTS", 40)


@pytest.fixture
def homes(tmp_path):
    for turn, name in enumerate("abc"):
        (tmp_path / name).mkdir()
        for part in range(2):
            (tmp_path / name / f"{part}.pcap").write_bytes(capture_of(traffic.ordinary(10, 600 * part + 6000 * turn)))
    return [tmp_path / name for name in "abc"]


def test_every_part_gets_every_attack_and_a_seed_repeats(homes):
    first, again, other = (injection.training_rows(Capture(homes[0]), None, 0.2, seed) for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)
    counts = pd.crosstab(first.Label, first.part)
    assert set(counts.index) == {"Benign", *ATTACKS} and counts.to_numpy().all()
    assert sorted(path.name for path in homes[0].iterdir()) == ["0.pcap", "1.pcap"]


def test_the_split_goes_by_time_and_leaves_a_minute_between_the_parts():
    seconds = np.arange(0, 10_000, 2)
    parts = injection._parts_by_time(seconds * 10**9, part_shares(0.2))
    spans = [(seconds[parts == part].min(), seconds[parts == part].max()) for part in range(3)]
    assert np.array(spans) == pytest.approx(np.array([(0, 6998), (7060, 7998), (8060, 9998)]), abs=2)


@pytest.mark.parametrize("hosts", ["", PHONE])
def test_a_real_attack_labels_only_those_who_took_part(tmp_path, hosts):
    (tmp_path / "drill.pcap").write_bytes(
        capture_of(traffic.ordinary(10), traffic.port_scan(300, PHONE, PLUG, 2000, 50))
    )
    (tmp_path / "ranges.csv").write_text(f"start,end,label,hosts\n{START + 290},{START + 350},Drill,{hosts}\n")
    rows = injection.training_rows(Capture(tmp_path / "drill.pcap"), read_time_ranges(tmp_path / "ranges.csv"), 0.2, 0)
    drill = rows.query("Label == 'Drill'")
    assert (drill.ports > 90).all() and set(drill.part) == {"train", "validation", "test"}
    assert set(drill.inward_share.round()) == ({0} if hosts else {0, 1})
    assert rows.query("Label == 'Benign' and failed_share > 0.5").ports.max() < 20


def test_each_folder_is_a_site_and_its_files_keep_their_parts(homes, tmp_path):
    choices = {"data": list(map(str, homes)), "partition": "folders"}
    dealt = assign(resolve_settings(choices))
    assert dealt.names == ["a", "b", "c"] and dealt.origin.injected
    real_site = OwnRows.read(SiteFiles(data=str(homes[0])), DataOptions())
    assert (real_site.parts == dealt.parts[: len(real_site.parts)]).all()
    counts, _ = split_into_files(choices, None, tmp_path / "sites")
    files = {part: str(tmp_path / "sites" / part / "a.parquet") for part in ("train", "test")}
    stored = OwnRows.read(SiteFiles(data=files["train"], test=files["test"]), DataOptions())
    assert stored.dataset.injected and np.bincount(stored.parts).tolist() == counts.loc["a"].tolist()


def test_folders_of_tables_are_sites_too(traffic_files, tmp_path):
    rows = pd.read_parquet(traffic_files[0])
    for turn, name in enumerate(("north/1", "north/2", "south/1")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rows[turn::3].to_csv(tmp_path / f"{name}.csv", index=False)
    dealt = assign(
        resolve_settings({"data": [str(tmp_path / "north"), str(tmp_path / "south")], "partition": "folders"})
    )
    assert dealt.names == ["north", "south"] and dealt.sites.mean() == pytest.approx(1 / 3, abs=0.02)


def test_a_table_of_device_rows_holds_its_last_rows_out(homes, tmp_path):
    assert (
        cli("features", homes[0], "--rows", "devices", "--label", "Benign", "--out", tmp_path / "rows.csv").exit_code
        == 0
    )
    table = pd.read_csv(tmp_path / "rows.csv")
    table.assign(packets=range(len(table))).to_csv(tmp_path / "rows.csv", index=False)
    own = OwnRows.read(SiteFiles(data=str(tmp_path / "rows.csv")), DataOptions())
    assert not own.dataset.injected and (np.diff(own.parts) >= 0).all()
    assert ((own.parts == TRAIN).mean(), (own.parts == TEST).mean()) == pytest.approx((0.7, 0.2), abs=0.01)


def test_what_cannot_go_with_captures_is_refused(homes, traffic_files, tmp_path):
    refused = {
        "one run takes rows of one kind": {"data": [homes[0], traffic_files[0]]},
        "among the training captures too": {"data": homes, "test": homes[0] / "0.pcap"},
        "label: describes a table": {"data": homes, "label": "Label"},
        "time ranges label captures": {"data": traffic_files[0], "labels": "ranges.csv"},
    }
    for message, settings in refused.items():
        with pytest.raises(InputError, match=message):
            fedsharc.simulate(out=tmp_path / "run", **settings)


def test_a_study_takes_folders_of_captures(homes, tmp_path):
    (file := tmp_path / "study.toml").write_text(
        'seeds = [0]\ncontrols = []\n[settings]\nmodel = "tree"\ntop_k = 0\nselector = "none"\npartition = "folders"'
    )
    assert "on injected attacks" in " ".join(cli("study", file, *homes, "--out", tmp_path / "study").stdout.split())
    assert "on injected attacks" in (tmp_path / "study" / "table.tex").read_text()


def test_scores_say_that_the_attacks_were_injected(device_run):
    assert device_run.scores.macro_f1 > 0.9
    assert "on injected attacks" in repr(device_run) and "scored on injected attacks" in device_run.report.read_text()
    assert json.loads((device_run.path / "summary.json").read_text())["data"]["origin"]["injected"]
