import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.packets.capture import Capture
from fedsharc.packets.injection import training_rows
from fedsharc.packets.injection.private_rows import private_rows
from tests.deployments import cli
from tests.traffic import CLOUD, capture_of, connection, ordinary

DAY = 86_400
DAYS = [*ordinary(5), *ordinary(5, DAY)]


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr(training_rows, "_EPISODES", 20)
    monkeypatch.setattr(training_rows, "_BURSTS", 40)


def rows_of(folder, *parts):
    (folder / "home.pcap").write_bytes(capture_of(*parts))
    return private_rows(Capture(folder / "home.pcap"), None, 0.2, 0)


def calls(start):
    return [each for turn in range(200) for each in connection(start + turn, "10.0.0.9", CLOUD, 5000 + turn, 443)]


def test_a_devices_day_adds_one_row_and_changes_no_other(tmp_path):
    without, with_day = rows_of(tmp_path, DAYS), rows_of(tmp_path, DAYS, calls(DAY + 50))
    assert len(with_day) == len(without) + 1
    assert len(pd.concat([without, with_day]).drop_duplicates()) == len(without.drop_duplicates()) + 1
    assert len(rows_of(tmp_path, DAYS, calls(50), calls(DAY + 50))) == len(without) + 2


def test_a_private_run_takes_captures_but_not_their_rows(tmp_path):
    (capture := tmp_path / "home.pcap").write_bytes(capture_of(DAYS))
    settings = {"sites": 1, "model": "boosting", "epsilon": 50, "rounds": 20, "top_k": 0}
    run = fedsharc.simulate(capture, out=tmp_path / "run", **settings)
    assert run.summary.privacy.unit == "one device's day" and run.scores.macro_f1 > 0.4
    cli("features", capture, "--rows", "devices", "--label", "Benign", "--out", tmp_path / "rows.csv")
    with pytest.raises(InputError, match="Give the captures"):
        fedsharc.simulate(tmp_path / "rows.csv", out=tmp_path / "table", **settings)
