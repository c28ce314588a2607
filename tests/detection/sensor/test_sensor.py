import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.detection.alerting import AlertOptions, alerting
from fedsharc.detection.predictions import detect, open_traffic
from fedsharc.detection.sensor.baseline import Baseline
from tests import traffic
from tests.deployments import cli
from tests.traffic import CAMERA, CLOUD, PHONE, PLUG, ROUTER, SYN, arp, capture_of, connection, ordinary, port_scan, tcp

OUTSIDER = "192.0.2.66"
ONE_FLOW = traffic.udp(OUTSIDER, PLUG, 50000, 5000, bytes(100))


@pytest.fixture(scope="module")
def model(device_run):
    return device_run.model


@pytest.fixture
def lines(model, tmp_path):
    def of(*parts, benign=None, detector=model, **options):
        if benign:
            (tmp_path / "benign.pcap").write_bytes(capture_of(benign))
            options["benign"] = open_traffic(detector, tmp_path / "benign.pcap")
        seen = open_traffic(detector, io.BytesIO(capture_of(*parts)))
        with alerting(detector, seen, AlertOptions(**options), log := io.BytesIO()) as raised:
            detect(detector, seen, None, raised.alerts)
        return list(map(json.loads, log.getvalue().splitlines()))

    return of


def opened(events):
    return [
        (event["fedsharc"]["class"], event.get("src_ip"), event.get("dest_ip"))
        for event in events
        if event["fedsharc"]["state"] == "opened"
    ]


def sweep(time, attacker, hosts=200):
    return [(time + host / 50, arp(attacker, f"10.0.0.{10 + host}")) for host in range(hosts)]


def repeated(start, seconds, client, server, port, every=1):
    return [
        each
        for turn in range(0, seconds, every)
        for each in connection(start + turn, client, server, 2000 + turn, port)
    ]


ATTACKS = {
    ("Scan", PHONE, PLUG): port_scan(70, PHONE, PLUG),
    ("Scan", OUTSIDER, PLUG): port_scan(70, OUTSIDER, PLUG, 60, 1),
    ("Scan", PLUG, OUTSIDER): port_scan(70, PLUG, OUTSIDER),
    ("Scan", "2001:db8:1::4", "2001:db8:1::2"): port_scan(70, "2001:db8:1::4", "2001:db8:1::2"),
    ("Sweep", CAMERA, None): sweep(70, CAMERA),
    ("Sweep", OUTSIDER, None): [
        (70 + host / 50, tcp(OUTSIDER, f"10.0.0.{10 + host}", 41000, 23, SYN)) for host in range(200)
    ],
    ("Guessing", OUTSIDER, CAMERA): repeated(70, 60, OUTSIDER, CAMERA, 22),
    ("Flood", None, PLUG): traffic.forged_flood(70, PLUG),
    ("Flood", CAMERA, OUTSIDER): traffic.forged_flood(70, OUTSIDER, mac=traffic.mac_of(CAMERA), ttl=64),
    ("Flood", PHONE, PLUG): [(70 + turn / 1000, tcp(PHONE, PLUG, 2000 + turn, 80, SYN)) for turn in range(4000)],
    ("Flood", CAMERA, PLUG): traffic.forged_flood(70, PLUG, mac=traffic.mac_of(CAMERA), ttl=64),
    ("Flood", OUTSIDER, PLUG): [(70 + turn / 20_000, ONE_FLOW) for turn in range(60_000)]
    + [(70.001, traffic.udp(PLUG, OUTSIDER, 5000, 50000))],
    ("Scan", OUTSIDER, CAMERA): [
        (70 + port / 100, tcp(OUTSIDER, CAMERA, 53, 2000 + port, traffic.ACK)) for port in range(300)
    ],
    ("Spoofing", PHONE, PLUG): [(70 + turn, arp(ROUTER, PLUG, 2, traffic.mac_of(PHONE))) for turn in range(40)],
    ("Tunnel", CAMERA, ROUTER): [
        each for turn in range(100) for each in traffic.lookup(70 + turn / 3, CAMERA, f"{turn:060}.t.evl.io", kind=16)
    ],
}


def test_ordinary_traffic_raises_nothing(lines):
    assert lines(ordinary(90)) == []


@pytest.mark.parametrize("expected", ATTACKS, ids=str)
def test_an_attack_is_one_incident_with_its_ends_the_right_way_round(lines, expected):
    assert opened(lines(ordinary(3), ATTACKS[expected])) == [expected]


def test_an_incident_by_hand(lines, model):
    first, last = lines(ordinary(10), port_scan(71, PHONE, PLUG, 400))
    assert (first["proto"], first["alert"]["signature"], first["fedsharc"]["src_mac"]) == (
        "TCP",
        "fedsharc Scan",
        "02:00:0a:00:00:04",
    )
    assert first["fedsharc"]["incident"] == last["fedsharc"]["incident"]
    assert first["fedsharc"]["raised"] == "2023-11-14T22:14:32.000000+0000"
    own = last["fedsharc"]
    assert (own["since"][11:22], own["until"][11:22]) == ("22:14:31.00", "22:14:34.99")
    assert (own["state"], own["sources"], own["port_range"][1]) == ("ended", 1, 400)
    assert own["raised"][11:19] == "22:19:36"
    assert "ports tried on one host" in own["reasons"][0] and own["model"] == model.name


def test_three_attackers_are_three_incidents_and_a_forged_flood_is_one(lines):
    scans = [
        port_scan(70, attacker, PLUG, 600, rate) for attacker, rate in ((PHONE, 500), (CAMERA, 20), (OUTSIDER, 100))
    ]
    assert sorted(opened(lines(ordinary(3), *scans))) == [("Scan", who, PLUG) for who in (CAMERA, PHONE, OUTSIDER)]
    last = lines(ordinary(3), traffic.forged_flood(70, PLUG, 6000))[-1]
    assert (last["dest_port"], last["fedsharc"]["sources"]) == (80, pytest.approx(6000, rel=0.01))


def test_an_open_incident_hides_no_other_attack(lines):
    inside = [(70 + turn / 1000, tcp(PHONE, PLUG, 2000 + turn, 22, SYN)) for turn in range(4000)]
    events = lines(ordinary(3), traffic.forged_flood(69, PLUG, 6000), traffic.forged_flood(69, CAMERA), inside)
    assert set(opened(events)) == {("Flood", None, PLUG), ("Flood", None, CAMERA), ("Flood", PHONE, PLUG)}
    assert len({event["fedsharc"]["incident"] for event in events}) == 3
    beside = port_scan(70, PLUG, CAMERA, 1200, 2), repeated(70, 600, PLUG, OUTSIDER, 6667, every=10)
    assert opened(lines(ordinary(12), *beside, benign=ordinary(10))) == [
        ("Scan", PLUG, CAMERA),
        ("New service", PLUG, OUTSIDER),
    ]
    further = lines(ordinary(10), port_scan(70, PHONE, PLUG), port_scan(150, PHONE, CAMERA))
    assert CAMERA in further[1]["fedsharc"]["dest_ips"] and further[1]["fedsharc"]["raised"][11:19] == "22:15:52"


def test_an_attack_cannot_creep_into_the_baseline(lines):
    once = connection(70, PLUG, OUTSIDER, 1999, 6667) + repeated(4500, 600, PLUG, OUTSIDER, 6667, every=10)
    assert opened(lines(ordinary(90), once, benign=ordinary(10))) == [("New service", PLUG, OUTSIDER)]
    times = 60 * 22 * np.log2(1 + np.arange(2000) * np.log(2) / 22)  # doubling every 22 minutes, up to 64 a minute
    ramp = [each for turn, time in enumerate(times) for each in connection(time, PHONE, PLUG, 2000 + turn, 9999)]
    assert opened(lines(ordinary(130), ramp, benign=ordinary(10))) == [("New rate", PHONE, PLUG)]


def test_a_habit_with_one_peer_is_no_excuse_with_another(lines):
    usual = ordinary(3) + repeated(70, 60, PHONE, CAMERA, 22)
    assert lines(usual, benign=usual) == []
    assert opened(lines(ordinary(3), repeated(70, 60, PHONE, OUTSIDER, 22), benign=usual)) == [
        ("Guessing", PHONE, OUTSIDER)
    ]


def test_a_long_attack_is_told_ever_more_seldom_and_never_learned(lines):
    events = lines(ordinary(70), repeated(60, 3900, OUTSIDER, CAMERA, 22, every=2))
    assert [event["fedsharc"]["state"] for event in events] == ["opened", "ongoing", "ongoing", "ongoing", "ended"]
    assert [event["timestamp"][11:16] for event in events] == ["22:14", "22:19", "22:29", "22:49", "23:19"]


def test_a_baseline_excuses_only_that_device_and_only_so_much(lines):
    usual = ordinary(3) + sweep(70, PHONE, 60)
    assert opened(lines(usual)) == [("Sweep", PHONE, None)]
    assert lines(usual, benign=usual) == []
    assert opened(lines(ordinary(3), sweep(70, CAMERA, 60), benign=usual)) == [("Sweep", CAMERA, None)]
    assert opened(lines(ordinary(3), sweep(70, PHONE, 240), benign=usual)) == [("Sweep", PHONE, None)]


QUIET = {
    ("New service", PLUG, OUTSIDER): repeated(70, 600, PLUG, OUTSIDER, 6667, every=10),
    ("New peer", OUTSIDER, PLUG): repeated(70, 600, OUTSIDER, PLUG, 9999, every=10),
    ("New name", PLUG, ROUTER): [
        each for turn in range(60) for each in traffic.lookup(70 + 10 * turn, PLUG, "c2.example.org")
    ],
    ("New rate", PHONE, PLUG): repeated(70, 600, PHONE, PLUG, 9999),
}


@pytest.mark.parametrize("expected", QUIET, ids=str)
def test_what_is_new_for_a_device_is_told_once_it_is_kept_up(lines, expected):
    assert opened(lines(ordinary(12), QUIET[expected], benign=ordinary(10))) == [expected]
    assert lines(ordinary(12), sorted(QUIET[expected])[:16], benign=ordinary(10)) == []


def test_a_device_that_retries_its_lost_server_raises_nothing(lines):
    retries = [(70 + turn, tcp(PLUG, CLOUD, 2000 + turn // 4, 443, SYN)) for turn in range(600)]
    assert lines(ordinary(12), retries, benign=ordinary(10)) == []


def test_the_baseline_outlives_a_restart_and_a_quiet_attack_never_enters_it(lines, tmp_path):
    expected, file = ("New service", PLUG, OUTSIDER), tmp_path / "state" / "baseline"
    assert lines(ordinary(12), QUIET[expected]) == []  # a device's first minutes are all taken as usual
    assert lines(ordinary(40), baseline=file) == []
    for _ in range(2):
        assert opened(lines(ordinary(100), repeated(70, 5400, PLUG, OUTSIDER, 6667, every=20), baseline=file)) == [
            expected
        ]
    assert file.stat().st_mode & 0o077 == 0


def test_a_device_keeps_its_baseline_when_its_address_changes(lines):
    moved = [
        (70 + 10 * turn, tcp("10.0.0.77", OUTSIDER, 2000 + turn, 6667, SYN, mac=traffic.mac_of(PLUG)))
        for turn in range(60)
    ]
    assert opened(lines(moved, benign=ordinary(10))) == [("New service", "10.0.0.77", OUTSIDER)]


def test_another_file_is_never_taken_for_a_baseline(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="is no baseline"):
        Baseline.load(tmp_path / "notes")


def test_incidents_come_out_while_the_input_is_silent(device_run, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fedsharc",
        "detect",
        device_run.path / "model",
        "-",
        "--group-seconds",
        "1",
    ]
    with (
        (tmp_path / "log").open("wb") as log,
        subprocess.Popen(
            [*command, "--baseline", tmp_path / "kept"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        process.stdin.write(capture_of(port_scan(1.5, PHONE, PLUG, 200)))
        process.stdin.flush()
        states = [json.loads(process.stdout.readline())["fedsharc"]["state"] for _ in range(2)]
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert states[0] == "opened" and states[1] != "opened" and (tmp_path / "kept").exists()
    imported = {line.split("|")[-1].strip() for line in (tmp_path / "log").read_text().splitlines()}
    assert not imported & {"torch", "flwr", "ray"}


def test_the_commands_write_rows_alerts_and_a_page(device_run, tmp_path):
    (file := tmp_path / "<b>scan.pcap").write_bytes(capture_of(ordinary(3), port_scan(70, PHONE, PLUG)))
    model = device_run.path / "model"
    assert cli("detect", model, file, "--out", tmp_path / "rows.csv", "--alerts", tmp_path / "eve.json").exit_code == 0
    assert set(pd.read_csv(tmp_path / "rows.csv").query("predicted == 'Scan'").device) == {PHONE, PLUG}
    assert opened(map(json.loads, (tmp_path / "eve.json").read_text().splitlines())) == [("Scan", PHONE, PLUG)]
    assert cli("explain", model, file, "--out", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "1 incident in &lt;b&gt;scan.pcap" in page and page.count('alt="Packets of') == 4


def test_a_model_of_the_testbed_alerts_only_where_the_contacts_bear_it_out(lines, run):
    assert lines(ordinary(30), detector=run.model) == []
    (found,) = opened(lines(ordinary(3), port_scan(70, PHONE, PLUG), detector=run.model))
    assert found[1:] == (PHONE, PLUG)
