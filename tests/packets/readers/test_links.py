import bz2
import gzip
import io
import lzma
import shutil
import struct
import subprocess
import zlib

import dpkt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fedsharc.core.errors import InputError
from fedsharc.packets.capture import Capture
from fedsharc.packets.records import address_text, join
from tests import traffic
from tests.captures import ethernet, pcap, pcapng
from tests.traffic import CLOUD, PHONE, PLUG, capture_of, device_rows, packed

TIMED = traffic.connection(0, PHONE, CLOUD, 40000, 443) + traffic.lookup(0, PLUG, "a.example.co.uk")
TIMED += traffic.connection(0, "2001:db8:1::5", "2001:db8:2::9", 40000, 22)
FRAMES = [frame for _, frame in TIMED]
SNAP = b"\xaa\xaa\x03\0\0\0"


def outer(protocol, payload, **fields):
    ends = {"src": packed("10.9.9.1"), "dst": packed("10.9.9.2")}
    return ethernet(0x0800, bytes(dpkt.ip.IP(p=protocol, data=payload, **ends, **fields)))


def in_udp(port, payload):
    return outer(17, struct.pack(">HHHH", 50000, port, 8 + len(payload), 0) + payload)


def wifi(frame, flags=1):
    """With quality of service, to the access point."""
    return bytes([0x88, flags, 0, 0]) + bytes(6) + frame[6:12] + frame[:6] + bytes(4) + SNAP + frame[12:]


def with_checksum(frame):
    return frame + struct.pack("<I", zlib.crc32(frame))


def nflog(frame):
    family, packet = 2 if frame[12] == 8 else 10, frame[14:]
    return bytes([family, 0, 0, 0]) + struct.pack("<HH5s3xHH", 9, 10, b"drop", 4 + len(packet), 9) + packet


def ppp(frame):
    return (b"\0\x21" if frame[12] == 8 else b"\0\x57") + frame[14:]


# Each form's link type, and what it makes of an Ethernet frame.
FORMS = {
    "VXLAN": (1, lambda frame: in_udp(4789, b"\x08\0\0\0\0\0\x07\0" + frame)),
    "Geneve": (1, lambda frame: in_udp(6081, b"\x01\0\x65\x58\0\0\x07\0" + bytes(4) + frame)),
    "TZSP": (1, lambda frame: in_udp(37008, b"\x01\0\0\x01\0\x0a\x01\x05\x01" + frame)),
    "ERSPAN I": (1, lambda frame: outer(47, b"\0\0\x88\xbe" + frame)),
    "ERSPAN II": (1, lambda frame: outer(47, b"\x10\0\x88\xbe" + bytes(4) + b"\x10" + bytes(7) + frame)),
    "ERSPAN III": (
        1,
        lambda frame: outer(47, b"\x10\0\x22\xeb" + bytes(4) + b"\x20" + bytes(10) + b"\x01" + bytes(8) + frame),
    ),
    "GRE with Ethernet": (1, lambda frame: outer(47, b"\0\0\x65\x58" + frame)),
    "GRE with checksum and key": (1, lambda frame: outer(47, b"\xa0\0" + frame[12:14] + bytes(8) + frame[14:])),
    "IP in IP": (1, lambda frame: outer(4 if frame[12] == 8 else 41, frame[14:])),
    "PPPoE": (
        1,
        lambda frame: ethernet(0x8864, struct.pack(">HHH", 0x1100, 7, len(frame) - 12) + ppp(frame), [0x8100]),
    ),
    "PPP": (9, lambda frame: b"\xff\x03" + ppp(frame)),
    "MPLS": (1, lambda frame: ethernet(0x8847, b"\0\x01\0\x40\0\x02\x01\x40" + frame[14:])),
    "MPLS pseudowire": (1, lambda frame: ethernet(0x8847, b"\0\x02\x01\x40" + bytes(4) + frame)),
    "NFLOG": (239, nflog),
    "802.11": (105, wifi),
    "radiotap": (127, lambda frame: struct.pack("<HHIQBx", 0, 18, 3, 0, 0x10) + with_checksum(wifi(frame))),
    "declared checksum": (1 | 1 << 26 | 2 << 28, with_checksum),
    "undeclared checksum": (1, with_checksum),
}


def records_of(source):
    capture = Capture(io.BytesIO(source) if isinstance(source, bytes) else source)
    return join([batch.packets for batch in capture.batches()]), capture.skipped


def headers(source):
    records = records_of(source)[0]
    return pd.DataFrame({name: records[name] for name in records.dtype.names if name not in ("source_mac", "domain")})


@pytest.mark.parametrize("form", FORMS)
def test_every_wrapping_gives_the_packets_inside(form):
    link, wrap = FORMS[form]
    pd.testing.assert_frame_equal(headers(pcap(list(map(wrap, FRAMES)), link)), headers(pcap(FRAMES)))


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_tshark_finds_the_same_ports_in_those_wrappings(tmp_path):
    """So the frames above are what the formats say, and not only what the reader expects."""
    for number, (link, wrap) in enumerate(FORMS.values()):
        (tmp_path / f"{number:02}").write_bytes(pcap([wrap(FRAMES[0])], link))
    subprocess.run(["mergecap", "-a", "-w", tmp_path / "all", *sorted(tmp_path.iterdir())], check=True)
    ports = subprocess.check_output(
        ["tshark", "-n", "-r", tmp_path / "all", "-T", "fields", "-e", "tcp.dstport"], text=True
    )
    assert dict(zip(FORMS, ports.splitlines(), strict=True)) == dict.fromkeys(FORMS, "443")


def test_a_record_by_hand():
    query = records_of(pcap(FRAMES))[0][8]
    assert address_text(query["source_high"], query["source_low"]) == PLUG
    assert (bytes(query["domain"]).rstrip(b"\0"), query["subdomain_length"]) == (b"example.co.uk", 2)
    assert (query["source_mac"], query["length"], query["destination_port"]) == (0x02000A000002, 14 + 20 + 8 + 33, 53)


def test_a_gre_flood_stays_between_its_real_ends():
    filler = traffic.udp("93.1.2.3", "61.4.5.6", 51234, 40321, bytes(512))
    records = records_of(pcap([outer(47, b"\0\0\x65\x58" + filler), outer(47, b"\0\0\x08\0" + filler[14:])]))[0]
    assert {(address_text(0, each["destination_low"]), each["protocol"]) for each in records} == {("10.9.9.2", 47)}


def test_a_mirrored_packet_that_was_fragmented_counts_once_at_its_full_size():
    whole = FORMS["VXLAN"][1](traffic.tcp(PHONE, CLOUD, 40000, 443, 16, 1460))[34:]
    records, skipped = records_of(pcap([outer(17, whole[:1480], mf=1), outer(17, whole[1480:], offset=185)]))
    assert (records["length"].tolist(), skipped) == ([1514], {"later fragment of a mirrored packet": 1})


def test_encrypted_wifi_is_named():
    with pytest.raises(InputError, match=r"encrypted 802.11 \(18\)"):
        records_of(pcap([wifi(frame, 0x41) for frame in FRAMES], 105))


def test_captures_may_follow_each_other_on_one_stream():
    joined = (
        pcap(FRAMES[:5]) + pcap(FRAMES[5:9], order=">", nanoseconds=True) + pcapng(FRAMES[9:12]) + pcap(FRAMES[12:])
    )
    pd.testing.assert_frame_equal(headers(joined).drop(columns="time"), headers(pcap(FRAMES)).drop(columns="time"))


def test_rotated_files_are_read_by_time_whatever_their_names_and_packing(tmp_path):
    def zstd(data):
        return pa.compress(data, "zstd", asbytes=True)

    timed = sorted(traffic.ordinary(5))
    packings = {
        "lan.pcap9": gzip.compress,
        "lan.pcap10": lzma.compress,
        "lan.pcap": bz2.compress,
        "a": zstd,
        "0": bytes,
    }
    for turn, (name, pack) in enumerate(packings.items()):
        (tmp_path / name).write_bytes(pack(capture_of(timed[turn * 45 : turn * 45 + 45])))
    (tmp_path / "notes.md").write_text("Taken on the first floor.")
    pd.testing.assert_frame_equal(device_rows(tmp_path), device_rows(capture_of(timed)))


def test_the_packets_before_a_damaged_pcapng_block_still_count():
    capture, damaged = (
        Capture(io.BytesIO(pcapng(FRAMES) + struct.pack("<IIIIIII4x", 6, 32, 9, 0, 0, 0, 0))),
        "unknown interface",
    )
    with pytest.raises(InputError, match=damaged):
        list(capture.batches())
    assert capture.packets == len(FRAMES)


def test_damage_in_any_wrapping_never_ends_the_process():
    rng, kept = np.random.default_rng(0), 0
    for link, wrap in FORMS.values():
        frames = [bytearray(wrap(frame)) for frame in FRAMES * 30]
        for frame in frames:
            frame[rng.integers(min(len(frame), 90))] = rng.choice([0, 1, 255, rng.integers(256)])
        cut = [bytes(frame[: rng.integers(1, 3 * len(frame))]) for frame in frames]
        records, skipped = records_of(pcap(cut, link))
        assert len(records) + skipped.total() == len(cut)
        kept += len(device_rows(pcap(cut, link)))
    assert kept
