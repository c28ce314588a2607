"""Packets to rows of the 39-column CICIoT2023 edition: one for each window of packets, whatever their hosts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.records import Arrays
from fedsharc.data.layouts.layout import DESTINATION, PACKET_LAYOUT, SOURCE, TIME, WINDOW, load_layout
from fedsharc.packets.capture import Capture
from fedsharc.packets.records import (
    ACK,
    CWR,
    ECE,
    FIN,
    ICMP,
    ICMP6,
    IGMP,
    PACKET,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    address_texts,
    join,
    pick,
)

_FLAGS = {"fin": FIN, "syn": SYN, "rst": RST, "psh": PSH, "ack": ACK, "ece": ECE, "cwr": CWR}
# The publishers' "IRC" column counts port 21, which is FTP.
_TCP_PORTS = {"HTTP": 80, "HTTPS": 443, "Telnet": 23, "SMTP": 25, "SSH": 22, "IRC": 21}
_FIELDS = (
    "time",
    "length",
    "is_arp",
    "is_later_fragment",
    "protocol",
    "time_to_live",
    "header_length",
    "tcp_flags",
    "source_port",
    "destination_port",
)


@dataclass(frozen=True)
class Stretch:
    """Consecutive packets. There are none while a live input is silent."""

    packets: np.ndarray
    time_before: int | None  # of the packet before them
    silent_until: int = 0

    def rows(self, window: int, columns: Arrays | None = None) -> pa.RecordBatch:
        """As `row_schema` has it. `columns` are those of `summarise_windows`, if they are at hand."""
        packets, time = self.packets, self.packets["time"][::window] // 1000
        ends = zip(("source", "destination"), main_packets(packets, window), strict=True)
        addresses = (
            address_texts(packets[f"{end}_high"][places], packets[f"{end}_low"][places]) for end, places in ends
        )
        values = (columns or summarise_windows(packets, window, self.time_before)).values()
        return pa.record_batch([time, *addresses, np.full(len(time), window), *values], schema=row_schema())


def row_schema() -> pa.Schema:
    beside = {TIME: pa.timestamp("us", "UTC"), SOURCE: pa.string(), DESTINATION: pa.string(), WINDOW: pa.int64()}
    return pa.schema(beside | dict.fromkeys(load_layout(PACKET_LAYOUT).columns, pa.float64()))


def stretches(capture: Capture, window: int, with_ipv6: bool = False) -> Iterator[Stretch]:
    """Whole windows, as soon as they have arrived. The last one may be short. The dataset has no IPv6."""
    waiting, time_before = np.zeros(0, PACKET), None
    for batch in capture.batches():
        if capture.has_logs:
            raise InputError(
                f"{capture.title}: a Zeek log has no packets to make windows of. It gives device rows only."
            )
        arrived = batch.packets
        if not with_ipv6 and (count := int(arrived["is_ipv6"].sum())):
            arrived, capture.packets = pick(arrived, ~arrived["is_ipv6"]), capture.packets - count
            capture.skipped["IPv6"] += count
        waiting = join([waiting, arrived])
        whole = len(waiting) // window * window
        yield Stretch(waiting[:whole], time_before, batch.silent_until)
        waiting, time_before = waiting[whole:], waiting["time"][whole - 1] if whole else time_before
    if len(waiting):
        yield Stretch(waiting, time_before)


def summarise_windows(records: np.ndarray | Arrays, size: int, time_before: int | None = None) -> Arrays:
    """float64 columns, of at least one packet. The last window may be short. `time_before` is the packet's before."""
    packets = {name: records[name].copy() for name in _FIELDS}
    packets["protocol"][packets["protocol"] == ICMP6] = ICMP
    starts = np.arange(0, len(packets["time"]), size)
    frames = np.diff(starts, append=len(packets["time"]))

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, dtype=np.float64)

    sums = {name: total(values) for name, values in _per_frame(packets).items()}
    rows = {name: values / frames for name, values in sums.items()}
    # Timestamps may be out of order, which must not make a rate negative.
    first, last = (extreme.reduceat(packets["time"], starts) for extreme in (np.minimum, np.maximum))
    ends = packets["time"][starts + frames - 1]
    before = np.minimum(np.concatenate([[first[0] if time_before is None else time_before], ends[:-1]]), first)
    with np.errstate(divide="ignore", invalid="ignore"):
        rows["Rate"] = frames / ((last - first) / 1e9)
        rows["Variance"] = total((packets["length"] - rows["AVG"].repeat(frames)) ** 2) / (frames - 1)
    rows |= {f"{flag}_count": sums[f"{flag}_flag_number"] for flag in ("ack", "syn", "fin", "rst")}
    rows |= {
        "Protocol Type": packets["protocol"][_most_common(packets["protocol"], size)],
        "Tot sum": sums["AVG"],
        "Min": np.minimum.reduceat(packets["length"], starts),
        "Max": np.maximum.reduceat(packets["length"], starts),
        "Std": np.sqrt(rows["Variance"]),
        "Tot size": rows["AVG"],
        "IAT": (last - before) / 1e9 / frames,
        "Number": frames,
    }
    return {name: rows[name].astype(np.float64) for name in load_layout(PACKET_LAYOUT).columns}


def main_packets(packets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each window, a packet with each of its main addresses: the source, and the destination.

    That is the commonest destination, and the commonest source of the packets that went there.
    """
    sources, destinations = (
        (packets[f"{end}_low"] ^ packets[f"{end}_high"] % 0xFFFFFFFB) & 0xFFFFFFFF for end in ("source", "destination")
    )
    to_main = _most_common(destinations, size)
    went_there = destinations == destinations[to_main].repeat(size)[: len(packets)]
    # The other packets each get a number of their own, above all addresses, and so never win.
    return _most_common(np.where(went_there, sources, 2**32 + np.arange(len(packets)) % size), size), to_main


def _per_frame(packets: Arrays) -> Arrays:
    """The values whose mean over a window is a column."""
    is_tcp = (packets["protocol"] == TCP) & ~packets["is_later_fragment"]
    is_udp = (packets["protocol"] == UDP) & ~packets["is_later_fragment"]

    def either_port(port: int) -> np.ndarray:
        return (packets["source_port"] == port) | (packets["destination_port"] == port)

    return {
        "Header_Length": packets["header_length"],
        "Time_To_Live": packets["time_to_live"],
        "AVG": packets["length"],
        **{f"{name}_flag_number": is_tcp & (packets["tcp_flags"] & bit > 0) for name, bit in _FLAGS.items()},
        **{name: is_tcp & either_port(port) for name, port in _TCP_PORTS.items()},
        "DNS": is_udp & either_port(53),
        "DHCP": is_udp & ((packets["source_port"] == 67) | (packets["destination_port"] == 68)),
        "TCP": is_tcp,
        "UDP": is_udp,
        "ICMP": packets["protocol"] == ICMP,
        "IGMP": packets["protocol"] == IGMP,
        "ARP": packets["is_arp"],
        "IPv": ~packets["is_arp"],
        "LLC": ~packets["is_arp"],  # the publishers' extractor sets it for every IPv4 frame
    }


def _most_common(values: np.ndarray, size: int) -> np.ndarray:
    """For each window, a place that holds its most common value; the smallest value on a tie."""
    places = np.arange(len(values))
    keys = places // size << 33 | values
    order = np.argsort(keys)
    opens_run = np.diff(keys[order], prepend=-1) != 0
    run_so_far = places - np.maximum.accumulate(places * opens_run)
    # Of equally long runs, the first gets the highest score.
    best = np.maximum.reduceat(run_so_far * size + (size - 1 - places % size), places[::size])
    return order[places[::size] + size - 1 - best % size]
