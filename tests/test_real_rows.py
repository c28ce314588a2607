"""The promises that only real rows can test."""

import json

import dpkt
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import fedsharc
from benchmarks.captures import flood_shares, merged_windows
from benchmarks.membership import mean_aucs
from benchmarks.networks.detectors import sensor
from benchmarks.networks.trials import FOLDS, try_out
from fedsharc.data.layouts.layout import load_layout
from fedsharc.data.layouts.window_rules import FLOODS
from tests.deployments import cli
from tests.federations import BOOSTING, QUICK
from tests.tables import detect, inspected


@pytest.fixture(scope="module")
def default_run(real_data, tmp_path_factory):
    train, test = (real_data / "ciciot2023-39" / f"{part}.parquet" for part in ("train", "test"))
    return fedsharc.simulate(
        train, test=test, out=tmp_path_factory.mktemp("run"), partition="dirichlet", dirichlet_alpha=0.1
    )


def test_the_default_run_reaches_its_score_and_detect_reproduces_it(default_run, real_data, tmp_path):
    run, folder = default_run, real_data / "ciciot2023-39"
    detect(run.model, folder / "test.parquet", tmp_path / "predictions.csv")
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert run.scores.macro_f1 >= 0.70
    assert run.summary.exchanges <= 120
    assert run.scores.macro_f1 == pytest.approx(
        f1_score(predictions.Label, predictions.predicted, average="macro"), abs=5e-4
    )
    assert {"Number", "Tot sum", "LLC", "Tot size"} <= run.summary.features.dropped.keys()


def test_a_long_window_stands_for_real_floods_and_not_for_other_traffic(default_run, real_data):
    model, rows = default_run.model, pd.read_parquet(real_data / "ciciot2023-39" / "test.parquet")
    assert flood_shares(model, rows[rows.Label.isin(FLOODS)])[1] > 0.97
    called, standing = flood_shares(model, merged_windows(real_data / "ciciot2023-39-per-attack"))
    assert standing < 0.02 < called


def test_real_captures_are_judged_in_the_right_window(default_run, real_data, tmp_path):
    judged = {}
    for name in ("pkt.TCP.DOMINATE.syn.ecn.cwr.pcapng", "nest_log_sink.pcap", "doq_adguard.pcapng"):
        detect(default_run.model, real_data / "captures" / name, tmp_path / "rows.csv")
        judged[name[:3]] = pd.read_csv(tmp_path / "rows.csv")
    assert (judged["pkt"].predicted != "Benign").mean() > 0.95
    assert judged["pkt"].query("judged_on == 100").predicted.isin(FLOODS).all()
    assert set(judged["nes"].judged_on) == set(judged["doq"].judged_on) == {10}


def test_the_publishers_class_mix_runs_to_the_end_and_names_its_tiny_class(real_data, tmp_path):
    run = fedsharc.simulate(real_data / "ciciot2023-46-csv", out=tmp_path, **QUICK)
    assert sum(rows["Web"] for rows in run.summary.data.rows.values()) == 5
    assert any("Too small to score" in notice and "Web" in notice for notice in run.summary.notices)
    assert {"IAT", "Number", "Weight", "Drate", "Srate"} <= run.summary.features.dropped.keys()


@pytest.mark.parametrize(
    ("path", "layout", "rows", "classes", "some"),
    [
        ("ciciot2023-39/train.parquet", "ciciot2023-39", 17_102, 8, {}),
        ("ciciot2023-46/test.parquet", "ciciot2023-46", 36_958, 7, {}),
        ("ciciot2023-46-csv", "ciciot2023-46", 5_000, 7, {"Web": 5}),
        ("ciciot2023-39-per-attack", "ciciot2023-39", 6_732, 2, {"Web": 3218 + 1252, "Recon": 2262}),
        ("nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd", 125_973, 5, {"DoS": 45_927, "Probe": 11_656, "R2L": 995, "U2R": 52}),
        ("nsl-kdd/KDDTest+.txt.gz", "nsl-kdd", 22_544, 5, {"DoS": 7_458, "Probe": 2_421, "R2L": 2_754, "U2R": 200}),
        ("unsw-nb15", "unsw-nb15", 82_332, 10, {"Normal": 37_000, "Worms": 44}),
        ("cicids2017/sample-12k.csv.gz", "cicids2017", 12_001, 7, {"BENIGN": 9_637, "Web": 7}),
        ("cicids2017/thursday-excerpt.csv", "cicids2017", 1_006, 2, {"Web": 7}),
        ("cicddos2019", "cicddos2019", 8_006, 12, {"LDAP": 1_000, "Portmap": 506}),
        ("iotid20", "iotid20", 24, 4, {"Mirai": 17}),
        ("nf-bot-iot-v2", "nf-bot-iot-v2", 278_781, 5, {"Theft": 33}),
        ("nf-ton-iot-v2", "nf-ton-iot-v2", 4, 3, {"xss": 1}),
    ],
)
def test_each_public_table_is_recognised_and_read_whole(real_data, path, layout, rows, classes, some):
    found = inspected(real_data / path)
    assert (found.layout, found.rows, len(found.classes), found.left_out) == (layout, rows, classes, {})
    assert some.items() <= found.classes.items()
    assert not [reason for reason in found.dropped.values() if reason.startswith("not a column")]


def test_nsl_kdd_runs_on_its_official_split_with_the_attacks_that_only_its_test_file_has(real_data, tmp_path):
    method = BOOSTING | {"rounds": 2, "top_k": 0, "fixed_features": ["service", "flag", "src_bytes"]}
    run = fedsharc.simulate(real_data / "nsl-kdd", out=tmp_path, task="fine", **method)
    rows = run.summary.data.rows
    assert (run.scores.rows, sum(not count for count in rows["train"].values())) == (22_544, 17)
    assert run.scores.per_class["neptune"].recall > 0.9


@pytest.mark.parametrize(
    ("path", "label", "dropped"),
    [
        ("unsw-nb15", "attack_cat", {"id", "label"}),
        ("unsw-nb15", "label", {"id", "attack_cat"}),
        ("ciciot2023-46-csv", "label", {"IAT"}),
        ("cicddos2019/sample-8k.csv.gz", "Label", {"Timestamp", "Source Port", "Destination Port"}),
    ],
)
def test_without_its_layout_a_public_table_loses_its_leaks_and_no_feature(real_data, tmp_path, path, label, dropped):
    (tmp_path / "bare.toml").write_text(f'label_column = "{label}"')
    found = inspected(real_data / path, layout=str(tmp_path / "bare.toml"))
    assert {name for name, reason in found.dropped.items() if reason.startswith("looks like")} == dropped


def test_all_34_labels_have_their_class_in_both_spellings(real_data):
    layout, labels = load_layout("ciciot2023-46"), pd.read_csv(real_data / "ciciot2023-labels.tsv", sep="\t")
    for spelling in ("label46", "label39"):
        found = [layout.class_of_label("category")[label] for label in layout.find_labels(labels[spelling])]
        assert found == labels["class"].tolist()


@pytest.mark.parametrize(
    ("rows", "thinned"),
    [
        # On either side of the size from which a class has a mixture of its own.
        ("ciciot2023-39/train.parquet", {"Web": 43, "Spoofing": 100, "Recon": 270}),
        ("cicids2017/sample-12k.csv.gz", {}),
    ],
)
def test_no_description_of_a_class_gives_its_members_away(real_data, rows, thinned):
    worst = mean_aucs({"data": str(real_data / rows)}, thinned, seeds=5).max()
    assert worst[["empty bins", "histograms", "mixture", "stored ranges", "nearest synthetic sample"]].max() <= 0.6
    assert worst["control: empty bins of the exact counts"] > 0.9


def test_a_flood_raises_as_many_alerts_at_any_higher_speed(default_run, real_data, tmp_path):
    with (real_data / "captures" / "pkt.TCP.DOMINATE.syn.ecn.cwr.pcapng").open("rb") as file:
        frames = [frame for _, frame in dpkt.pcap.Reader(file)]
    for packets_a_second in (3e4, 1e5, 1.5e6, 1.5e9):
        with (tmp_path / "flood.pcap").open("wb") as file:
            dpkt.pcap.Writer(file).writepkts(
                (1 + index / packets_a_second, frame) for index, frame in enumerate(frames)
            )
        events = map(json.loads, cli("detect", default_run.path / "model", tmp_path / "flood.pcap").stdout.splitlines())
        assert sum(event["fedsharc"]["rows"] for event in events if "alert" in event) > 800, packets_a_second


@pytest.mark.long
def test_a_model_of_ordinary_captures_is_quiet_elsewhere_and_catches_real_attacks(real_data, tmp_path):
    folder, settings = (
        real_data / "networks",
        {"partition": "folders", "model": "boosting", "top_k": 0, "masking": True},
    )
    run = fedsharc.simulate([folder / "ordinary" / name for name in FOLDS[0]], out=tmp_path / "run", **settings)
    outcome = try_out(folder, [sensor(run.path / "model")] * 2, tmp_path)
    assert len(outcome.false["long"]) / outcome.days <= 0.2
    assert outcome.loud.count(None) <= 4 and outcome.delays("quiet").count(None) <= 1
    assert outcome.named.count(False) <= len(outcome.named) / 10


def test_a_model_of_the_testbed_does_not_cry_wolf_on_other_networks(default_run, real_data, tmp_path):
    outcome = try_out(real_data / "networks", [sensor(default_run.path / "model")] * 2, tmp_path)
    assert len(outcome.false["long"]) / outcome.days <= 1
    assert outcome.delays("flood", "scan").count(None) <= 4 and all(outcome.named)


def test_another_datasets_attacks_count_in_a_binary_score(real_data, tmp_path):
    train, test = real_data / "cicids2017" / "sample-12k.csv.gz", real_data / "cicddos2019" / "sample-8k.csv.gz"
    run = fedsharc.simulate(train, test=test, task="binary", out=tmp_path, model="tree", selector="none", top_k=0)
    assert run.scores.per_class["Attack"].rows == 7500
