import gzip
import io
import json
from datetime import UTC, datetime

import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.packets.capture import Capture
from tests import traffic
from tests.captures import START, rows_of
from tests.traffic import CLOUD, PHONE, PLUG, ROUTER, capture_of, device_rows


def line(time, source, own, target, port, **fields):
    ends = {"id.orig_h": source, "id.orig_p": own, "id.resp_h": target, "id.resp_p": port}
    return {"ts": START + time, "uid": "C1"} | ends | fields


def conn(time, *ends, proto="tcp", duration=None, state="REJ", history="Sr", packets=(1, 1), size=40):
    counts = {
        "orig_pkts": packets[0],
        "orig_ip_bytes": size * packets[0],
        "resp_pkts": packets[1],
        "resp_ip_bytes": size * packets[1],
    }
    return line(time, *ends, proto=proto, duration=duration, conn_state=state, history=history, **counts)


def tsv(lines):
    rows = ["\t".join("-" if cell is None else str(cell) for cell in each.values()) for each in lines]
    return "\n".join(["#separator \\x09", "\t".join(["#fields", *lines[0]]), *rows, "#close\t2023\n"]).encode()


def as_json(lines):
    return "\n".join(
        json.dumps({key: cell for key, cell in each.items() if cell is not None}) for each in lines
    ).encode()


SCAN = [conn(port / 100, PHONE, 41000, PLUG, 1 + port) for port in range(300)]
DATED = [each | {"ts": f"{datetime.fromtimestamp(each['ts'], UTC):%Y-%m-%dT%H:%M:%S.%fZ}"} for each in SCAN]
FORMS = {"TSV": tsv(SCAN), "JSON": as_json(SCAN), "ISO times": as_json(DATED), "out of order": tsv(SCAN[::-1])}
FORMS["joined"] = tsv(SCAN[:100]) + tsv([{"service": None} | each for each in SCAN[100:]])


@pytest.mark.parametrize("form", FORMS)
def test_a_log_of_a_scan_gives_the_rows_of_its_packets(form):
    expected = device_rows(capture_of(traffic.port_scan(0, PHONE, PLUG)))
    pd.testing.assert_frame_equal(device_rows(FORMS[form]).drop(columns="mac"), expected.drop(columns="mac"))


def test_a_long_connection_is_spread_over_its_time():
    rows = device_rows(
        tsv([conn(0, PHONE, 40000, CLOUD, 443, duration=100, state="SF", history="ShADadFf", packets=(101, 1001))])
    )
    assert (len(rows), rows.packets.median(), rows.packets.sum(), rows.attempts.sum()) == (51, 20, 1001, 1)


def test_dns_log_adds_the_names_and_conn_log_the_packets(tmp_path):
    times, ends = [turn / 10 for turn in range(20)], [(PLUG, 40000 + turn, ROUTER, 53) for turn in range(20)]
    flows = [conn(time, *own, proto="udp", state="SF", history="Dd") for time, own in zip(times, ends, strict=True)]
    queries = [
        line(time, *own, proto="udp", trans_id=1, query=f"{own[1]}abcd.Example.org", qtype=16)
        for time, own in zip(times, ends, strict=True)
    ]
    (tmp_path / "conn.10:00:00-11:00:00.log.gz").write_bytes(gzip.compress(tsv(flows)))
    (tmp_path / "dns.log").write_bytes(as_json(queries))
    (tmp_path / "http.log").write_bytes(tsv([line(0, *ends[0], method="GET")]))
    row = device_rows(tmp_path).query("device == @PLUG").iloc[0]
    assert (row.packets, row.attempts, row.names, row.name_bytes, row.rare_queries, row.failed) == (
        20,
        20,
        20,
        200,
        20,
        0,
    )


def test_training_leaves_out_the_connections_that_are_labelled_malicious():
    text = tsv([each | {"label": "Malicious" if turn else "Benign"} for turn, each in enumerate(SCAN)])
    assert device_rows(text).ports.max() > 100
    assert sum(len(batch.packets) for batch in Capture(io.BytesIO(text), ordinary_only=True).batches()) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tsv([line(0, PHONE, 1, PLUG, 80, method="GET")]), "is another log than conn.log or dns.log"),
        (tsv([conn(0, "phone", 1, PLUG, 80)]), "'phone' does not appear to be an IPv4 or IPv6 address"),
        (tsv([conn(0, PHONE, "high", PLUG, 80)]), "from line 2: is not as Zeek writes it"),
    ],
    ids=["another log", "a name", "a word"],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(InputError, match=message):
        device_rows(text)


def test_a_log_gives_no_windows():
    with pytest.raises(InputError, match="gives device rows only"):
        rows_of(tsv(SCAN))
