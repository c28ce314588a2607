from collections import Counter

import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.packets.capture import Capture
from fedsharc.packets.injection import training_rows
from fedsharc.packets.injection.private_rows import private_rows
from fedsharc.packets.time_ranges import read_time_ranges
from tests.captures import START
from tests.deployments import cli
from tests.traffic import CLOUD, SYN, capture_of, mac_of, ordinary, tcp

DAY, NEW = 86_400, "10.0.0.9"
DAYS = [*ordinary(5), *ordinary(5, DAY)]


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr(training_rows, "_EPISODES", 20)
    monkeypatch.setattr(training_rows, "_BURSTS", 40)


def rows_of(folder, *networks, ranges=None):
    for place, packets in enumerate(networks):
        (folder / f"{place}.pcap").write_bytes(capture_of(packets))
    captures = [Capture(folder / f"{place}.pcap") for place in range(len(networks))]
    return Counter(map(tuple, pd.concat(private_rows(captures, [0.2] * len(captures), ranges, 0)).to_numpy().tolist()))


def calls(start, address=NEW):
    ends = [(start + turn / 50, address, CLOUD, 5000 + turn, 443) for turn in range(200)]
    return [(time, tcp(*rest, SYN, mac=mac_of(NEW))) for time, *rest in ends]


def sweep(start):
    return [(start + turn / 50, tcp(NEW, f"10.0.1.{1 + turn // 10}", 5000 + turn, 23, SYN)) for turn in range(500)]


@pytest.mark.parametrize(
    "day",
    [calls(50), calls(50) + calls(500, "10.0.0.77"), sweep(50), calls(DAY - START % DAY - 4.1)],
    ids=["calls", "two addresses", "a sweep", "just before midnight"],
)
def test_a_devices_day_adds_one_row_and_changes_no_other(tmp_path, day):
    others = [*DAYS, *calls(DAY - START % DAY + 1)]
    without, with_day = rows_of(tmp_path, others), rows_of(tmp_path, others + day)
    assert ((with_day - without).total(), (without - with_day).total()) == (1, 0)


def test_a_day_that_is_in_two_inputs_counts_once(tmp_path):
    without, with_day = rows_of(tmp_path, DAYS, DAYS), rows_of(tmp_path, DAYS + calls(50), DAYS + calls(500))
    assert ((with_day - without).total(), (without - with_day).total()) == (1, 0)


def test_a_range_must_name_its_hosts(tmp_path):
    (tmp_path / "ranges.csv").write_text(f"start,end,label\n{START},{START + 60},Scan")
    with pytest.raises(InputError, match="Give each range `hosts`"):
        rows_of(tmp_path, DAYS, ranges=read_time_ranges(tmp_path / "ranges.csv"))


def test_a_private_run_takes_captures_but_not_their_rows(tmp_path):
    (capture := tmp_path / "home.pcap").write_bytes(capture_of(DAYS))
    settings = {"sites": 1, "model": "boosting", "epsilon": 50, "rounds": 20, "top_k": 0}
    run = fedsharc.simulate(capture, out=tmp_path / "run", **settings)
    assert run.summary.privacy.unit == "one device's day" and run.scores.macro_f1 > 0.4
    cli("features", capture, "--rows", "devices", "--label", "Benign", "--out", tmp_path / "rows.csv")
    with pytest.raises(InputError, match="Give the captures"):
        fedsharc.simulate(tmp_path / "rows.csv", out=tmp_path / "table", **settings)
