"""Packets to rows of the 39-column CICIoT2023 edition."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import mode

from fedsharc.shared.data.layout import load_layout

ICMP, IGMP, TCP, UDP = 1, 2, 6, 17
FIN, SYN, RST, PSH, ACK, ECE, CWR = 0x01, 0x02, 0x04, 0x08, 0x10, 0x40, 0x80

_FLAGS = {"fin": FIN, "syn": SYN, "rst": RST, "psh": PSH, "ack": ACK, "ece": ECE, "cwr": CWR}
# The publishers' "IRC" column counts port 21, which is FTP.
_TCP_PORTS = {"HTTP": 80, "HTTPS": 443, "Telnet": 23, "SMTP": 25, "SSH": 22, "IRC": 21}


@dataclass(frozen=True)
class Packets:
    """IPv4 and ARP frames in capture order, one array element each. What does not apply is 0."""

    time: np.ndarray  # seconds
    length: np.ndarray  # of the captured frame
    is_arp: np.ndarray
    is_later_fragment: np.ndarray  # counts as neither TCP nor UDP
    protocol: np.ndarray  # the IP protocol number
    time_to_live: np.ndarray
    header_length: np.ndarray  # of TCP with its options, or of UDP
    flags: np.ndarray  # TCP's flag byte
    source_port: np.ndarray
    destination_port: np.ndarray


def summarise_windows(packets: Packets, size: int) -> pd.DataFrame:
    """One row for each `size` consecutive frames, whatever their hosts. The last window may be short."""
    window = np.arange(len(packets.time)) // size
    rows = pd.DataFrame(_per_frame(packets)).groupby(window).mean()
    lengths, times = pd.Series(packets.length).groupby(window), pd.Series(packets.time).groupby(window)
    rows["Number"] = lengths.size()
    rows["Rate"] = rows["Number"] / (times.last() - times.first())
    rows["Protocol Type"] = _most_common(packets.protocol, size)
    rows[["Tot sum", "Min", "Max", "AVG", "Std", "Variance"]] = lengths.agg(["sum", "min", "max", "mean", "std", "var"])
    rows["Tot size"] = rows["AVG"]
    for flag in ("ack", "syn", "fin", "rst"):
        rows[f"{flag}_count"] = (rows[f"{flag}_flag_number"] * rows["Number"]).round()
    return rows[list(load_layout("ciciot2023-39").columns)]


def _per_frame(packets: Packets) -> dict[str, np.ndarray]:
    """The values whose mean over a window is a column."""
    is_tcp = (packets.protocol == TCP) & ~packets.is_later_fragment
    is_udp = (packets.protocol == UDP) & ~packets.is_later_fragment

    def either_port(port: int) -> np.ndarray:
        return (packets.source_port == port) | (packets.destination_port == port)

    return {
        "Header_Length": packets.header_length,
        "Time_To_Live": packets.time_to_live,
        "IAT": np.diff(packets.time, prepend=packets.time[:1]),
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
    """Each window's most common value; the smallest on a tie."""
    whole = len(values) // size * size
    windows = [values[:whole].reshape(-1, size), values[None, whole:]]
    return np.concatenate([mode(part, axis=1).mode for part in windows if part.size])
