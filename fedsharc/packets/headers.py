"""The header fields of IPv4 and ARP frames, many at a time. `benchmarks/captures.py` times it beside dpkt."""

from collections import Counter
from dataclasses import dataclass, fields

import numpy as np

from fedsharc.packets.frames import Frames

ICMP, IGMP, TCP, UDP = 1, 2, 6, 17
FIN, SYN, RST, PSH, ACK, ECE, CWR = 0x01, 0x02, 0x04, 0x08, 0x10, 0x40, 0x80

_IPV4, _ARP, _IPV6 = 0x0800, 0x0806, 0x86DD
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_MAX_TAGS = 4
_ETHERNET_HEADER = 14
# Link type -> the length of its header, and where in it the EtherType is. None: the IP version tells.
_LINKS: dict[int, tuple[int, int | None]] = {
    1: (_ETHERNET_HEADER, 12),
    113: (16, 14),  # Linux cooked
    276: (20, 0),  # Linux cooked, version 2
    0: (4, None),  # loopback on BSD and macOS
    108: (4, None),
    101: (0, None),  # raw IP, as on a tunnel
    228: (0, None),
}


@dataclass(frozen=True)
class Packets:
    """IPv4 and ARP frames in capture order, one array element each. What does not apply is 0."""

    time: np.ndarray  # int64 nanoseconds since 1970
    length: np.ndarray  # as an Ethernet frame without VLAN tags
    is_arp: np.ndarray
    is_later_fragment: np.ndarray  # counts as neither TCP nor UDP
    protocol: np.ndarray  # the IP protocol number
    time_to_live: np.ndarray
    header_length: np.ndarray  # of TCP with its options, or of UDP
    flags: np.ndarray  # TCP's flag byte
    source_port: np.ndarray
    destination_port: np.ndarray
    source: np.ndarray  # the IPv4 address, as a number
    destination: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Packets":
        return Packets(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def __add__(self, other: "Packets") -> "Packets":
        return Packets(
            *(np.concatenate([getattr(self, each.name), getattr(other, each.name)]) for each in fields(self))
        )


def decode(frames: Frames, skipped: Counter[str]) -> Packets:
    """Every other frame is counted in `skipped`, under the reason."""

    def number(place: np.ndarray, size: int = 1) -> np.ndarray:
        """Past a frame's end it is nonsense, which the length checks below keep out."""
        value = frames.data.take(frames.start + place, mode="clip").astype(np.int64)
        return value if size == 1 else value << 8 * (size - 1) | number(place + 1, size - 1)

    ip, kind = np.zeros((2, len(frames.start)), np.int64)
    for link in np.unique(frames.link).tolist():
        header, type_at = _LINKS.get(link, (0, None))
        own, place = frames.link == link, np.full(len(ip), header if type_at is None else type_at)
        found = np.where(number(place) >> 4 == 4, _IPV4, _IPV6) if type_at is None else number(place, 2)
        ip[own], kind[own] = header, found[own]
    for _ in range(_MAX_TAGS):
        if (is_tagged := np.isin(kind, _VLAN_TAGS)).any():
            kind, ip = np.where(is_tagged, number(ip + 2, 2), kind), ip + 4 * is_tagged

    is_arp, is_ip, first_byte = kind == _ARP, kind == _IPV4, number(ip)
    transport, protocol = ip + 4 * (first_byte & 15), number(ip + 9) * is_ip
    is_later_fragment = is_ip & (number(ip + 6, 2) & 0x1FFF > 0)
    is_tcp, is_udp = (protocol == TCP) & ~is_later_fragment, (protocol == UDP) & ~is_later_fragment
    needed = np.select([is_tcp, is_udp, is_ip, is_arp], [transport + 14, transport + 4, ip + 20, ip + 28], ip)
    reasons = {
        f"of the link type {link}, which is not read": frames.link == link
        for link in set(np.unique(frames.link).tolist()) - _LINKS.keys()
    }
    reasons |= {
        "cut short inside its headers": frames.captured < needed,
        "IPv6": kind == _IPV6,
        "neither IP nor ARP": ~(is_ip | is_arp),
        "with a damaged IPv4 header": is_ip & ((first_byte >> 4 != 4) | (first_byte & 15 < 5)),
    }
    kept = np.ones(len(ip), bool)
    for reason, applies in reasons.items():
        if count := int((kept & applies).sum()):
            skipped[reason] += count
            kept &= ~applies
    packets = Packets(
        time=frames.time,
        length=np.maximum(frames.on_wire, frames.captured) - ip + _ETHERNET_HEADER,
        is_arp=is_arp,
        is_later_fragment=is_later_fragment,
        protocol=protocol,
        time_to_live=number(ip + 8) * is_ip,
        header_length=4 * (number(transport + 12) >> 4) * is_tcp + 8 * is_udp,
        flags=number(transport + 13) * is_tcp,
        source_port=number(transport, 2) * (is_tcp | is_udp),
        destination_port=number(transport + 2, 2) * (is_tcp | is_udp),
        source=number(ip + np.where(is_arp, 14, 12), 4),
        destination=number(ip + np.where(is_arp, 24, 16), 4),
    )
    return packets if kept.all() else packets[kept]
