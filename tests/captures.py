"""Captures for tests. dpkt builds the frames, so they owe nothing to the reader."""

import io
import socket
import struct

import dpkt
import numpy as np
import pyarrow as pa

from fedsharc.packets.capture import Capture
from fedsharc.packets.windows import stretches

START = 1_700_000_000


def ip_packet(payload, source="10.0.0.1", destination="10.0.0.2", **fields):
    protocol = {dpkt.tcp.TCP: 6, dpkt.udp.UDP: 17, dpkt.icmp.ICMP: 1}[type(payload)]
    addresses = {"src": socket.inet_aton(source), "dst": socket.inet_aton(destination)}
    return bytes(dpkt.ip.IP(p=protocol, data=payload, **addresses, **fields))


def mixed_packets(count, seed=0):
    """(EtherType, what follows the link's header), of every kind that a column counts."""
    rng, packets = np.random.default_rng(seed), []
    for kind in rng.integers(6, size=count):
        port, body = int(rng.choice([21, 22, 23, 25, 53, 67, 68, 80, 443, 5000])), bytes(int(rng.integers(40, 200)))
        options = b"\x01" * 4 * int(rng.integers(4))
        tcp = dpkt.tcp.TCP(dport=port, flags=int(rng.integers(256)), off=5 + len(options) // 4, opts=options, data=body)
        payload = [
            tcp,
            tcp,
            dpkt.udp.UDP(sport=port, dport=68 if port == 67 else 9, ulen=8 + len(body), data=body),
            dpkt.icmp.ICMP(data=body),
            tcp,
            tcp,
        ][kind]
        fields = {
            "ttl": int(rng.integers(1, 256)),
            "offset": 8 * int(kind == 4),
            "hl": 5 + len(options) // 4,
            "opts": options,
        }
        packet = ip_packet(payload, destination=f"10.0.0.{rng.integers(2, 5)}", **fields)
        packets.append((0x0806, bytes(dpkt.arp.ARP())) if kind == 5 else (0x0800, packet))
    return packets


def ethernet(kind, packet, tags=()):
    return bytes(12) + b"".join(struct.pack(">HH", tag, 7) for tag in tags) + struct.pack(">H", kind) + packet


def pcap(frames, link=1, order="<", nanoseconds=False, snap=2**16, gap=1000):
    """The frames come `gap` microseconds apart."""
    parts = [struct.pack(f"{order}IHHiIII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 0, snap, link)]
    for index, frame in enumerate(frames):
        seconds, rest = divmod(gap * index, 10**6)
        ticks = rest * (1000 if nanoseconds else 1)
        parts += [struct.pack(f"{order}IIII", START + seconds, ticks, len(frame[:snap]), len(frame)), frame[:snap]]
    return b"".join(parts)


def pcapng(frames, order="<", digits=6, first=0):
    """The frames are on the second interface, and a comment block stands before them."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)

    parts = [
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(f"{order}HHI", 105, 0, 0)),
        block(1, struct.pack(f"{order}HHIHHB3xHHq4x", 1, 0, 0, 9, 1, digits, 14, 8, START)),
        block(0xBAD, b"note"),
    ]
    for index, frame in enumerate(frames, first):
        high, low = divmod(index * 10 ** (digits - 3), 2**32)
        parts.append(block(6, struct.pack(f"{order}IIIII", 1, high, low, len(frame), len(frame)) + frame))
    return b"".join(parts)


def rows_of(source, window=10):
    """The rows as a DataFrame, and what was skipped."""
    capture = Capture(io.BytesIO(source) if isinstance(source, bytes) else source)
    batches = [each.rows(window) for each in stretches(capture, window) if len(each.packets)]
    return pa.Table.from_batches(batches).to_pandas(), capture.skipped
