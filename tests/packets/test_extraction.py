import io

import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.detection.predictions import detect, open_traffic
from fedsharc.packets.capture import Capture
from fedsharc.packets.extraction import extract
from fedsharc.simulations.site_files import split_into_files
from tests.captures import START, ethernet, mixed_packets, pcap
from tests.federations import BOOSTING
from tests.tables import read

ONE_A_SECOND = pcap([ethernet(*packet) for packet in mixed_packets(60)], gap=10**6)


def labelled(tmp_path, ranges, label=""):
    (tmp_path / "ranges.csv").write_text(ranges)
    found = extract(Capture(io.BytesIO(ONE_A_SECOND)), tmp_path / "rows.csv", 10, label, tmp_path / "ranges.csv")
    return pd.read_csv(tmp_path / "rows.csv").Label.fillna("").tolist(), found


def test_a_window_takes_a_label_only_if_all_its_packets_have_it(tmp_path):
    ranges = f"Label;Start;End\nDoS;2023-11-14T23:13:30+01:00;{START + 15}\nDoS;{START + 15};{START + 35}\n"
    labels, found = labelled(tmp_path, ranges)
    assert labels == ["", "DoS", "DoS", "", "", ""]
    assert "1 straddle the edge of a range, and 3 lie outside" in found.notes[0]
    assert labelled(tmp_path, ranges, "Benign")[0] == ["Benign", "DoS", "DoS", "", "Benign", "Benign"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"2023-11-14 22:13:30,{START + 40},DoS", "row 1: .* has no time zone"),
        ("10,20,DoS", "row 1: '10' is not a time between"),
        (f"{START},{START + 20},DoS\n{START + 19},{START + 40},Web", "rows 1 and 2: the ranges overlap"),
        (f"{START + 20},{START},DoS", "ends before it starts"),
        (f"{START + 3600},{START + 7200},DoS", "no window .* lies inside a range.*2023-11-14T22:14:10Z"),
    ],
)
def test_wrong_ranges_are_named_and_nothing_is_written(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        labelled(tmp_path, f"start,end,label\n{rows}\n")
    assert not (tmp_path / "rows.csv").exists()


@pytest.fixture(scope="module")
def own_rows(tmp_path_factory):
    """A folder of rows in windows of 4, in which the attack is quicker, and a model of them."""
    folder = tmp_path_factory.mktemp("own")
    for seed, (label, gap) in enumerate((("Benign", 5000), ("DoS", 50))):
        (folder / label).write_bytes(pcap([ethernet(*packet) for packet in mixed_packets(2000, seed)], gap=gap))
        extract(Capture(folder / label), folder / "rows" / f"{label}.csv", 4, label)
    settings = BOOSTING | {"fixed_features": ["Rate", "AVG"], "top_k": 0}
    return folder, fedsharc.simulate(folder / "rows", out=folder / "run", **settings).model


def test_a_model_records_its_window_and_scores_a_capture_in_it(own_rows):
    folder, model = own_rows
    assert model.bundle.layout.window == 4
    assert detect(model, open_traffic(model, folder / "DoS"), None).predicted == {"DoS": 500}
    assert detect(model, open_traffic(model, folder / "rows"), None).scores.macro_f1 == 1


def test_rows_of_different_window_rules_are_not_mixed(own_rows, run, traffic, traffic_files, tmp_path):
    folder, model = own_rows
    own = pd.read_csv(folder / "rows" / "DoS.csv")
    pd.concat([own, traffic]).to_csv(tmp_path / "pasted.csv", index=False)
    for files in ([folder / "rows", traffic_files[0]], [tmp_path / "pasted.csv"]):
        with pytest.raises(InputError, match="would learn the window size"):
            read(*files)
    with pytest.raises(InputError, match=r"has the publishers' windows .* trained on windows of 4 packets"):
        detect(model, open_traffic(model, traffic_files[0]), None)
    with pytest.raises(InputError, match="has windows of 4 packets, but the model"):
        run.model.predict(own)


def test_each_sites_files_keep_the_window_rule(own_rows, tmp_path):
    split_into_files({"data": [str(own_rows[0] / "rows")], "sites": 2}, None, tmp_path / "sites")
    assert read(tmp_path / "sites" / "train").layout.window == 4
