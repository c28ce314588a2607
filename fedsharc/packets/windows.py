"""Packets to rows of the 39-column CICIoT2023 edition: one for each window of packets, whatever their hosts."""

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.data.layouts.layout import PACKET_LAYOUT, load_layout
from fedsharc.packets.headers import ACK, CWR, ECE, FIN, ICMP, IGMP, PSH, RST, SYN, TCP, UDP, Packets

_FLAGS = {"fin": FIN, "syn": SYN, "rst": RST, "psh": PSH, "ack": ACK, "ece": ECE, "cwr": CWR}
# The publishers' "IRC" column counts port 21, which is FTP.
_TCP_PORTS = {"HTTP": 80, "HTTPS": 443, "Telnet": 23, "SMTP": 25, "SSH": 22, "IRC": 21}


def summarise_windows(packets: Packets, size: int, time_before: int | None = None) -> Arrays:
    """float64 columns, of at least one packet. The last window may be short. `time_before` is the packet's before."""
    starts = np.arange(0, len(packets), size)
    frames = np.diff(starts, append=len(packets))

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, dtype=np.float64)

    sums = {name: total(values) for name, values in _per_frame(packets).items()}
    rows = {name: values / frames for name, values in sums.items()}
    first, last = packets.time[starts], packets.time[starts + frames - 1]
    before = np.concatenate([[first[0] if time_before is None else time_before], last[:-1]])
    with np.errstate(divide="ignore", invalid="ignore"):
        rows["Rate"] = frames / ((last - first) / 1e9)
        rows["Variance"] = total((packets.length - rows["AVG"].repeat(frames)) ** 2) / (frames - 1)
    rows |= {f"{flag}_count": sums[f"{flag}_flag_number"] for flag in ("ack", "syn", "fin", "rst")}
    rows |= {
        "Protocol Type": packets.protocol[_most_common(packets.protocol, size)],
        "Tot sum": sums["AVG"],
        "Min": np.minimum.reduceat(packets.length, starts),
        "Max": np.maximum.reduceat(packets.length, starts),
        "Std": np.sqrt(rows["Variance"]),
        "Tot size": rows["AVG"],
        "IAT": (last - before) / 1e9 / frames,
        "Number": frames,
    }
    return {name: rows[name].astype(np.float64) for name in load_layout(PACKET_LAYOUT).columns}


def main_addresses(packets: Packets, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's commonest destination, and the commonest source of the packets that went there."""
    destination = packets.destination[_most_common(packets.destination, size)]
    went_there = packets.destination == destination.repeat(size)[: len(packets)]
    # The other packets each get a number of their own, above all addresses, and so never win.
    sources = np.where(went_there, packets.source, 2**32 + np.arange(len(packets)) % size)
    return packets.source[_most_common(sources, size)], destination


def _per_frame(packets: Packets) -> Arrays:
    """The values whose mean over a window is a column."""
    is_tcp = (packets.protocol == TCP) & ~packets.is_later_fragment
    is_udp = (packets.protocol == UDP) & ~packets.is_later_fragment

    def either_port(port: int) -> np.ndarray:
        return (packets.source_port == port) | (packets.destination_port == port)

    return {
        "Header_Length": packets.header_length,
        "Time_To_Live": packets.time_to_live,
        "AVG": packets.length,
        **{f"{name}_flag_number": is_tcp & (packets.flags & bit > 0) for name, bit in _FLAGS.items()},
        **{name: is_tcp & either_port(port) for name, port in _TCP_PORTS.items()},
        "DNS": is_udp & either_port(53),
        "DHCP": is_udp & ((packets.source_port == 67) | (packets.destination_port == 68)),
        "TCP": is_tcp,
        "UDP": is_udp,
        "ICMP": packets.protocol == ICMP,
        "IGMP": packets.protocol == IGMP,
        "ARP": packets.is_arp,
        "IPv": ~packets.is_arp,
        "LLC": ~packets.is_arp,  # the publishers' extractor sets it for every IPv4 frame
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
