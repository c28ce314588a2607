"""A followed folder gives each packet once, however its files are written and rotated."""

import gzip
import json
import os
import time
from itertools import islice

import numpy as np
import pytest

from fedsharc.packets import following
from fedsharc.packets.capture import Capture
from fedsharc.packets.following import FollowedFolder
from tests.traffic import capture_of, ordinary

PARTS = [capture_of(ordinary(2, start)) for start in (0, 120, 240)]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    for name in ("_POLL_SECONDS", "_SCAN_SECONDS", "_SETTLED_SECONDS"):
        monkeypatch.setattr(following, name, 0)


def follow(folder, *steps, position=None):
    """Each step is taken once the folder has been read to its end."""
    followed, times, steps, idle = FollowedFolder(folder, (), position), [], [*steps], 0
    for packets in followed.arrivals():
        times += packets["time"].tolist()
        if (idle := 0 if len(packets) else idle + 1) == 10:
            idle = 0
            (steps.pop(0) if steps else followed.stop)()
    return times, followed


def times_in(folder, *parts):
    (folder / "whole").write_bytes(b"".join(parts))
    return np.concatenate([batch.packets["time"] for batch in Capture(folder / "whole").batches()]).tolist()


def append(file, data):
    def step():
        with file.open("ab") as opened:
            opened.write(data)

    return step


def test_growing_renamed_packed_and_overwritten_files_are_each_read_once(tmp_path):
    (folder := tmp_path / "captures").mkdir()
    live = folder / "live.pcap"
    times, _ = follow(
        folder,
        *(append(live, PARTS[0][start:end]) for start, end in ((0, 10), (10, 1001), (1001, None))),
        lambda: live.rename(folder / "1.pcap"),
        append(live, PARTS[1]),
        append(folder / "1.pcap.gz", gzip.compress(PARTS[0])),
        (folder / "1.pcap").unlink,
        append(folder / "notes.txt", b"no capture"),
        lambda: live.write_bytes(PARTS[2]),
    )
    assert times == times_in(tmp_path, *PARTS)


def test_a_restart_goes_on_where_it_stopped_though_the_file_was_packed_since(tmp_path):
    (folder := tmp_path / "captures").mkdir()
    (folder / "a").write_bytes(PARTS[0][:3001])
    before, _ = follow(folder, position=tmp_path / "position")
    (folder / "a").unlink()
    (folder / "z.gz").write_bytes(gzip.compress(PARTS[0]))
    (folder / "b").write_bytes(PARTS[1])
    after, _ = follow(folder, position=tmp_path / "position")
    assert before and before + after == times_in(tmp_path, *PARTS[:2])
    assert follow(folder, position=tmp_path / "position")[0] == []


def test_a_damaged_file_does_not_end_it(tmp_path):
    (folder := tmp_path / "captures").mkdir()
    (folder / "a").write_bytes(PARTS[0] + b"\x7f" * 100)
    times, followed = follow(folder, append(folder / "b", PARTS[1]))
    assert times == times_in(tmp_path, *PARTS[:2]) and followed.skipped["damaged file"] == 1


def test_a_file_that_cannot_be_read_is_named_once_and_read_when_it_can(tmp_path, caplog):
    (folder := tmp_path / "captures").mkdir()
    (folder / "a.gz").write_bytes(b"\x1f\x8b" + bytes(100))
    times, followed = follow(folder, lambda: (folder / "a.gz").write_bytes(gzip.compress(PARTS[0])))
    assert times == times_in(tmp_path, PARTS[0])
    assert followed.skipped["unreadable file"] == caplog.text.count("is tried again") == 1


def test_a_file_that_a_ring_overwrites_before_its_turn_is_counted_and_its_successor_read_once(tmp_path):
    (folder := tmp_path / "captures").mkdir()
    (folder / "a").write_bytes(PARTS[0])
    (folder / "b").write_bytes(PARTS[1])
    followed = FollowedFolder(folder)
    arrivals = followed.arrivals()
    times = next(arrivals)["time"].tolist()
    (folder / "b").write_bytes(PARTS[2])
    times += [time for packets in islice(arrivals, 20) for time in packets["time"].tolist()]
    assert times == times_in(tmp_path, PARTS[0], PARTS[2]) and followed.skipped["lost file"] == 1


def test_zeeks_two_logs_are_merged_by_time(tmp_path):
    def log(**own):
        ends = {"id.orig_h": "10.0.0.2", "id.resp_h": "10.0.0.1", "id.resp_p": 53, "proto": "udp"}
        return "".join(json.dumps({"ts": time.time() // 1e6 * 1e6 + line} | ends | own) + "\n" for line in range(5000))

    (tmp_path / "conn.log").write_text(log(conn_state="SF"))
    (tmp_path / "dns.log").write_text(log(query="example.org"))
    os.utime(tmp_path / "dns.log", (0, 0))
    whole = np.concatenate([batch.packets["time"] for batch in Capture(tmp_path).batches()])
    assert follow(tmp_path)[0] == whole.tolist()
