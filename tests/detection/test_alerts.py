import io
import json
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import dpkt
import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import load_layout
from fedsharc.detection.alerts import Alerts
from fedsharc.detection.drift import Ranges
from fedsharc.detection.predictions import detect, open_traffic
from fedsharc.detection.thresholds import own_thresholds, stored_thresholds
from tests.captures import ethernet, ip_packet, pcap
from tests.federations import QUICK

SYN_FLOOD = pcap([ethernet(0x0800, ip_packet(dpkt.tcp.TCP(dport=8080), ttl=64)) + bytes(6)] * 1000, gap=40)


@pytest.fixture(scope="module")
def model(tmp_path_factory, traffic):
    """Rows can be told to be foreign only by these features."""
    return fedsharc.simulate(traffic, out=tmp_path_factory.mktemp("run"), keep=["IAT", "Time_To_Live"], **QUICK).model


@pytest.fixture
def events(model, tmp_path):
    def raise_for(rows, thresholds=None, seconds=300):
        rows.to_parquet(tmp_path / "rows.parquet")
        with Alerts(model, thresholds or stored_thresholds(model, 0.05), seconds, log := io.BytesIO()) as alerts:
            detect(model, open_traffic(model, tmp_path / "rows.parquet"), None, alerts)
        return list(map(json.loads, log.getvalue().splitlines()))

    return raise_for


@pytest.fixture
def attack(model, traffic):
    """The row that the model finds least benign, among those near its training rows."""
    is_far = Ranges.of_training(model.bundle.profile).are_far(traffic[model.feature_names_in_].to_numpy())
    return traffic.iloc[[np.argmin(model.predict_proba(traffic)[:, 0] + is_far)]]


def test_100000_identical_attack_rows_give_two_alerts(events, attack, model):
    first, rest = events(attack.iloc[[0] * 100_000].assign(time="2024-01-02T03:04:05+01:00", src_ip="10.0.0.7"))
    assert (first["fedsharc"]["rows"], rest["fedsharc"]["rows"]) == (1, 99_999)
    assert (first["timestamp"], first["src_ip"]) == ("2024-01-02T02:04:05.000000+0000", "10.0.0.7")
    assert first["alert"].keys() == {"action", "gid", "signature_id", "rev", "signature", "category", "severity"}
    assert first["fedsharc"]["class"] == model.predict(attack)[0]
    shap = np.abs(model.explain(attack)[0, :, first["fedsharc"]["class"]].values)
    expected = model.feature_names_in_[np.argsort(-shap)[:3]]
    named = {feature["name"]: feature["value"] for feature in first["fedsharc"]["features"]}
    assert named == pytest.approx(attack[expected].iloc[0].to_dict(), rel=1e-5)


def test_repeats_are_grouped_by_period_and_destination(events, attack):
    seconds, targets = [0, 1, 2, 3, 61, 62, 600], list("aaba" + "aa" + "a")
    rows = attack.iloc[[0] * 7].assign(time=pd.to_datetime(seconds, unit="s", utc=True), dest_ip=targets)
    told = [
        (event["timestamp"][14:19], event["dest_ip"], event["fedsharc"]["rows"]) for event in events(rows, seconds=60)
    ]
    assert told == [("00:00", "a", 1), ("00:02", "b", 1), ("00:01", "a", 2), ("01:01", "a", 2), ("10:00", "a", 1)]


def test_a_sweep_of_many_targets_gives_few_alerts_and_loses_no_row(events, attack):
    found = events(attack.iloc[[0] * 3000].assign(time="2024-01-02T03:04:05Z", dest_ip=list(map(str, range(3000)))))
    assert (len(found), sum(event["fedsharc"]["rows"] for event in found)) == (7, 3000)


def test_scaled_rows_raise_a_drift_notice_and_no_alert(events, traffic, model):
    found = events(100 * traffic[traffic.Label == "BenignTraffic"].drop(columns="Label"))
    assert {event["event_type"] for event in found} == {"anomaly"}
    assert len(found) <= 4
    assert {(event["anomaly"]["type"], event["fedsharc"]["severity"]) for event in found} == {("stream", 3)}
    farthest = found[0]["fedsharc"]["features"][0]
    assert not farthest["known"][0] <= farthest["value"] <= farthest["known"][1]
    assert Ranges.of_training(model.bundle.profile).are_far(traffic[model.feature_names_in_].to_numpy()).mean() < 0.02


@pytest.mark.parametrize("feature", range(8))
def test_no_feature_grows_so_large_that_the_alert_is_lost(events, attack, model, feature):
    name, thresholds = model.feature_names_in_[feature], stored_thresholds(model, 0.05)
    stronger = attack.assign(**{name: 0 if name == "IAT" else 255 if name == "Time_To_Live" else 1e12})
    stronger = pd.concat([stronger] * 200 + [attack])
    is_suspect = model.predict_proba(stronger)[:, 0] < thresholds.by_class[1]
    alerted = sum(event["fedsharc"]["rows"] for event in events(stronger) if event["event_type"] == "alert")
    assert alerted == is_suspect.sum() > 0


def test_a_sites_own_traffic_sets_the_threshold_and_widens_the_ranges(events, traffic, model, tmp_path):
    slow = traffic.assign(**{name: traffic[name] * 50 for name in model.feature_names_in_[:1]})
    slow.to_parquet(tmp_path / "own.parquet")
    thresholds = own_thresholds(model, open_traffic(model, tmp_path / "own.parquet"), 0.1)
    found = events(slow[slow.Label == "BenignTraffic"], thresholds)
    # Of 450 benign rows, the 45th lowest is the threshold, since 45 / 451 is at most 0.1.
    assert sum(event["fedsharc"]["rows"] for event in found) == 44
    assert {event["event_type"] for event in found} == {"alert"}


def test_the_stored_threshold_keeps_the_rate_on_new_rows(model, traffic_files):
    rows = pd.read_csv(traffic_files[1]).query("Label == 'BenignTraffic'")
    assert 0.1 < (model.predict_proba(rows)[:, 0] < stored_thresholds(model, 0.3).by_class[1]).mean() < 0.45


def test_a_rate_that_the_rows_cannot_show_is_refused(run):
    with pytest.raises(InputError, match="takes 999 benign rows"):
        stored_thresholds(run.model, 0.001)
    private = run.model
    private.bundle = private.bundle.replace(profile=private.bundle.profile.replace(benign_scores=None))
    with pytest.raises(InputError, match="--benign"):
        stored_thresholds(private, 0.1)


def test_a_value_is_far_at_three_times_beyond_its_range():
    ranges = Ranges(np.array([10.0, np.nan]), np.array([100.0, np.nan]), np.array([10.0, 1]))
    values = np.array([[290, 1e9], [310, 0], [3.5, 0], [3, 0], [np.nan, 0]])
    assert ranges.are_far(values).tolist() == [False, True, False, True, False]
    assert replace(ranges, high=ranges.widened(values).high).are_far(values).tolist() == [False] * 3 + [True, False]


def test_a_model_of_other_columns_refuses_a_capture(run):
    other = run.model
    other.bundle = other.bundle.replace(layout=load_layout("ciciot2023-46"))
    with pytest.raises(
        InputError, match=r"ciciot2023-46, whose columns cannot be computed from packets.*flow_duration"
    ):
        open_traffic(other, io.BytesIO(SYN_FLOOD))


def test_a_live_stream_alerts_before_it_ends_and_keeps_its_rows_on_ctrl_c(run, tmp_path):
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a test run in the background ignores it
    options = [run.path / "model", "-", "--false-alarms", "0.3", "--out", tmp_path / "rows.csv"]
    command = [sys.executable, "-X", "importtime", "-m", "fedsharc", "detect", *options]
    with (
        (tmp_path / "log").open("wb") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, preexec_fn=heed
        ) as process,
    ):
        process.stdin.write(SYN_FLOOD[: 24 + 76 * 300])
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["dest_ip"] == "10.0.0.2"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert len(pd.read_csv(tmp_path / "rows.csv")) == 30
    imported = {line.split("|")[-1].strip().split(".")[0] for line in (tmp_path / "log").read_text().splitlines()}
    assert imported & {"onnxruntime", "torch", "flwr", "ray"} == {"onnxruntime"}


def test_a_strict_threshold_does_not_silence_the_attacks_that_the_traffic_is_never_taken_for(model, attack, tmp_path):
    attack.iloc[[0] * 200].drop(columns="Label").to_csv(tmp_path / "own.csv")
    thresholds = own_thresholds(model, open_traffic(model, tmp_path / "own.csv"), 0.01)
    mistaken = model.classes_ == model.predict(attack)
    assert thresholds.by_class[mistaken] < 0.1
    assert (thresholds.by_class[~mistaken] == 0.5).all()
    assert f"takes 100% of them for {model.predict(attack)[0]}" in thresholds.basis


def test_an_unreadable_time_takes_the_one_before(events, attack):
    times = ["2024-01-02T03:00:00Z", "soon", "", "2024-01-02T05:00:00Z"]
    told = [
        (event["timestamp"][:13], event["fedsharc"]["rows"])
        for event in events(attack.iloc[[0] * 4].assign(time=times))
    ]
    assert told == [("2024-01-02T03", 1), ("2024-01-02T03", 2), ("2024-01-02T05", 1)]


def test_the_alerts_before_damage_in_a_capture_are_still_raised(model, tmp_path):
    (tmp_path / "damaged.pcap").write_bytes(SYN_FLOOD + b"\xff" * 40)
    with (
        pytest.raises(InputError, match="is damaged"),
        Alerts(model, stored_thresholds(model, 0.3), 60, io.BytesIO()) as alerts,
    ):
        detect(model, open_traffic(model, tmp_path / "damaged.pcap"), None, alerts)
    assert alerts.rows.total() == 100


def test_a_model_whose_lowest_score_has_too_many_benign_rows_still_alerts(run):
    model, binned = run.model, np.zeros((2, 512), int)
    binned[:, 100], binned[:, 500] = (900, 9), (100, 90)
    model.bundle = model.bundle.replace(profile=model.bundle.profile.replace(benign_scores=binned))
    assert "for 10% false alarms" in stored_thresholds(model).basis and "catches 90%" in stored_thresholds(model).basis
    with pytest.raises(InputError, match=r"Ask for at least 0\.1,"):
        stored_thresholds(model, 0.05)
    assert "catches 90%" in stored_thresholds(model, 0.1).basis
