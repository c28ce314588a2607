import gzip
import io
import shutil
import struct
import subprocess

import numpy as np
import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.packets.capture import kind_of
from tests.captures import START, ethernet, mixed_packets, pcap, pcapng, rows_of

PACKETS = mixed_packets(95)
FRAMES = [ethernet(*packet) for packet in PACKETS]
REAL = ["doq_adguard.pcapng", "nest_log_sink.pcap", "pkt.TCP.DOMINATE.syn.ecn.cwr.pcapng", "synscan.pcap"]
FORMS = {
    "big-endian": pcap(FRAMES, order=">"),
    "nanoseconds": pcap(FRAMES, nanoseconds=True),
    "short snapshots": pcap(FRAMES, snap=64),
    "pcapng": pcapng(FRAMES),
    "two sections": pcapng(FRAMES[:33], digits=9) + pcapng(FRAMES[33:], order=">", first=33),
    "VLAN": pcap([ethernet(*packet, [0x8100]) for packet in PACKETS]),
    "two VLANs": pcap([ethernet(*packet, [0x88A8, 0x8100]) for packet in PACKETS]),
    "cooked": pcap([bytes(14) + struct.pack(">H", kind) + packet for kind, packet in PACKETS], link=113),
    "cooked 2": pcap([struct.pack(">H", kind) + bytes(18) + packet for kind, packet in PACKETS], link=276),
}


class Trickle(io.BytesIO):
    def read1(self, size=-1):
        return super().read1(61)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_capture_gives_the_same_rows_however_its_bytes_arrive(form):
    for source in (FORMS[form], Trickle(FORMS[form])):
        rows, skipped = rows_of(source)
        pd.testing.assert_frame_equal(rows, rows_of(pcap(FRAMES))[0])
        assert not skipped
    assert rows.time[1].timestamp() == START + 0.01


@pytest.mark.parametrize(("link", "header"), [(101, b""), (0, b"\x02\0\0\0")])
def test_links_without_an_ethertype(link, header):
    packets = [packet for kind, packet in PACKETS if kind == 0x0800]
    expected = rows_of(pcap([ethernet(0x0800, packet) for packet in packets]))[0]
    pd.testing.assert_frame_equal(rows_of(pcap([header + packet for packet in packets], link))[0], expected)


def test_the_first_bytes_tell_the_format_and_not_the_name(tmp_path):
    (tmp_path / "rows.csv").write_bytes(gzip.compress(pcapng(FRAMES)))
    (tmp_path / "rows.pcap").write_text("a,b\n1,2\n")
    assert (kind_of(tmp_path / "rows.csv"), kind_of(tmp_path / "rows.pcap")) == ("packets", "")
    assert len(rows_of(tmp_path / "rows.csv")[0]) == 10


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_what_is_skipped_is_counted(write):
    others = [ethernet(0x86DD, b"\x60" + bytes(5) + b"\x3b" + bytes(53))] * 2 + [
        ethernet(0x88CC, bytes(60)),
        ethernet(0x0800, bytes(60)),
        bytes(9),
    ]
    rows, skipped = rows_of(write(others + FRAMES)[:-7])
    assert rows.Number.sum() == len(FRAMES) - 1
    assert skipped == {"IPv6": 2} | dict.fromkeys(
        ("neither IP nor ARP", "with a damaged IP header", "cut short inside its headers", "cut last packet"), 1
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"Rate,AVG\n" * 9, "is not a capture"),
        (pcap(FRAMES, link=187), r"no packet that can be used; of the link type 187, which is not read \(95\)"),
        (pcap([]) + struct.pack("<IIII", 0, 0, 2**31, 60), "byte 24: is damaged, as a packet claims 2,147,483,648"),
    ],
    ids=["empty", "text", "Bluetooth", "huge packet"],
)
def test_a_fault_is_named(data, message):
    with pytest.raises(InputError, match=message):
        rows_of(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["VLAN", "two sections"])
def test_fuzzed_captures_give_rows_or_a_clear_error(form):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(600):
        data = bytearray(FORMS[form][: rng.integers(1, 9000)])
        # Half of the damage goes to the headers at the start.
        for place in rng.integers(rng.choice([min(len(data), 150), len(data)]), size=rng.integers(1, 8)):
            size = rng.choice([1, 4])
            data[place : place + size * (rng.random() < 0.9)] = [b"\xff" * 4, bytes(4), rng.bytes(4)][rng.integers(3)][
                :size
            ]
        try:
            outcomes.add(rows_of(bytes(data))[0].Number.between(1, 10).all())
        except InputError as error:
            outcomes.add(str(error)[:14])
    assert outcomes == {True, "standard input"}


def rows_by_tshark(file, window):
    names = "frame.time_relative frame.len ip.proto ip.ttl tcp.hdr_len tcp.flags "
    names += "tcp.srcport tcp.dstport udp.srcport udp.dstport"
    options = ["-o", "ip.defragment:FALSE", "-Y", "ip or arp", "-T", "fields", "-E", "occurrence=f"]
    text = subprocess.check_output(["tshark", "-n", "-r", file, *options, *(f"-e{name}" for name in names.split())])
    each = pd.read_csv(
        io.BytesIO(text), sep="\t", names=names.split(), converters={"tcp.flags": lambda cell: int(cell or "0", 16)}
    )
    time, size, protocol, ttl, header, flags, *ports = (each[name] for name in each)
    means = {
        "Header_Length": header.fillna(0) + 8 * ports[2].notna(),
        "Time_To_Live": ttl.fillna(0),
        "IAT": time.diff().fillna(0),
    }
    means |= {
        f"{name}_flag_number": flags & 2**bit > 0
        for bit, name in enumerate(["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"])
        if bit != 5
    }
    tcp_ports = {"HTTP": 80, "HTTPS": 443, "Telnet": 23, "SMTP": 25, "SSH": 22, "IRC": 21}
    means |= {name: (ports[0] == port) | (ports[1] == port) for name, port in tcp_ports.items()}
    means |= {"DNS": (ports[2] == 53) | (ports[3] == 53), "DHCP": (ports[2] == 67) | (ports[3] == 68)}
    means |= {"TCP": header.notna(), "UDP": ports[2].notna(), "ICMP": protocol == 1, "IGMP": protocol == 2}
    means |= {"ARP": protocol.isna(), "IPv": protocol.notna()}
    group = each.index // window
    sizes = {"Tot sum": "sum", "Min": "min", "Max": "max", "AVG": "mean", "Std": "std", "Number": "count"}
    rows = pd.DataFrame(means).groupby(group).mean().join(size.groupby(group).agg(**sizes))
    rows["Rate"] = rows.Number / (time.groupby(group).last() - time.groupby(group).first())
    rows["Protocol Type"] = protocol.fillna(0).groupby(group).agg(lambda values: values.mode().min())
    return rows


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
@pytest.mark.parametrize("name", ["made", *REAL])
def test_rows_agree_with_tsharks_fields_and_keep_the_published_identities(name, request, tmp_path):
    (tmp_path / "made").write_bytes(pcap([ethernet(*packet) for packet in mixed_packets(2003)]))
    file = tmp_path / name if name == "made" else request.getfixturevalue("real_data") / "captures" / name
    rows, expected = rows_of(file)[0], rows_by_tshark(file, 10)
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_dtype=False, rtol=1e-6, atol=1e-9)
    check_identities(rows)


def check_identities(rows):
    pairs = [(rows.LLC, rows.IPv), (rows["Tot size"], rows.AVG), (rows["Tot sum"], rows.AVG * rows.Number)]
    pairs += [
        (rows[f"{flag}_count"], rows[f"{flag}_flag_number"] * rows.Number) for flag in ("ack", "syn", "fin", "rst")
    ]
    for left, right in [*pairs, (rows.Variance, rows.Std**2), (rows.ARP, 1 - rows.IPv)]:
        np.testing.assert_allclose(left, right, rtol=1e-6, atol=1e-9)


def test_those_identities_hold_in_the_published_rows(real_data):
    check_identities(pd.concat(map(pd.read_csv, (real_data / "ciciot2023-39-per-attack").glob("*/*.csv"))))
