"""The header record: all that is kept of a packet, whether it was captured, logged by Zeek or made up."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.core.deferred import pa

ICMP, IGMP, TCP, UDP, GRE, ICMP6 = 1, 2, 6, 17, 47, 58
FIN, SYN, RST, PSH, ACK, ECE, CWR = 0x01, 0x02, 0x04, 0x08, 0x10, 0x40, 0x80
DNS_PORT = 53
SECOND = 10**9

# What a packet says, where its headers tell. ARP and IPv6's neighbour discovery both solicit and advertise.
PLAIN, SOLICITATION, ADVERTISEMENT, ECHO_REQUEST, UNREACHABLE, DNS_QUERY = range(6)

IPV4_PREFIX = 0xFFFF << 32  # an address is two signed halves of 64 bits, and IPv4 is mapped into IPv6
DOMAIN_BYTES = 40

# What does not apply is 0.
PACKET = np.dtype(
    [
        ("time", "i8"),  # nanoseconds since 1970
        ("source_high", "i8"),  # of an advertisement: the address that it claims
        ("source_low", "i8"),
        ("destination_high", "i8"),  # of a solicitation: the address that it asks for
        ("destination_low", "i8"),
        ("source_mac", "i8"),
        ("name_hash", "i8"),  # of a DNS query
        ("domain_hash", "i8"),
        ("copies", "i4"),  # the packets that this record stands for
        ("length", "i4"),  # as an Ethernet frame without tags, tunnels or checksum
        ("source_port", "u2"),
        ("destination_port", "u2"),
        ("protocol", "u1"),  # the IP protocol number
        ("time_to_live", "u1"),
        ("header_length", "u1"),  # of TCP with its options, or of UDP
        ("tcp_flags", "u1"),
        ("message", "u1"),
        ("subdomain_length", "u1"),  # of the queried name, before its domain
        ("is_rare_query", "?"),  # for neither an address, a service nor a host's name
        ("is_arp", "?"),
        ("is_ipv6", "?"),
        ("is_later_fragment", "?"),  # counts as neither TCP nor UDP
        ("is_to_group", "?"),  # broadcast or multicast
        ("domain", "u1", (DOMAIN_BYTES,)),  # its end, if it is longer
    ],
    align=True,
)

Address: TypeAlias = tuple[int, int]
Fields: TypeAlias = Any  # one element of a structured array, whose fields compiled code reads as attributes


@dataclass(frozen=True)
class Batch:
    """Consecutive records. A live input that is silent gives none, and says how late it must be by now."""

    packets: np.ndarray
    silent_until: int = 0


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """As bytes, which NumPy copies far faster than fields."""
    kind = parts[0].dtype
    return np.concatenate([part.view(f"V{kind.itemsize}") for part in parts]).view(kind)


def pick(records: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """By a mask or by places."""
    return records.view(f"V{records.dtype.itemsize}")[chosen].view(records.dtype)


def in_time_order(packets: np.ndarray) -> np.ndarray:
    return pick(packets, np.argsort(packets["time"], kind="stable"))


@per_packet
def hashed(first: int, second: int) -> int:
    """Baselines store these, so they must never change."""
    mixed = (np.uint64(first) ^ np.uint64(second) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64((mixed ^ mixed >> np.uint64(29)) * np.uint64(0x94D049BB133111EB) ^ mixed >> np.uint64(32))  # type: ignore[return-value]


@per_packet
def is_private(high: int, low: int) -> bool:
    """Private, shared, loopback and link-local addresses, which no host on the Internet has."""
    if high:
        return (high >> 57) & 0x7F == 0x7E or (high >> 54) & 0x3FF == 0x3FA
    address = low & 0xFFFFFFFF
    return (
        address >> 24 in (10, 127)
        or address >> 20 == 0xAC1
        or address >> 16 in (0xC0A8, 0xA9FE)
        or address >> 22 == 0x191
    )


def parse_address(text: str) -> Address:
    """Raises ValueError."""
    address = ipaddress.ip_address(text)
    number = int(address) | IPV4_PREFIX if address.version == 4 else int(address)
    high, low = np.frombuffer(number.to_bytes(16), ">i8").tolist()
    return high, low


def address_text(high: int, low: int) -> str:
    address = ipaddress.IPv6Address(int(high).to_bytes(8, signed=True) + int(low).to_bytes(8, signed=True))
    return str(address.ipv4_mapped or address)


def address_texts(high: np.ndarray, low: np.ndarray) -> pa.Array:
    _, firsts, places = np.unique(low ^ high * 0x2545F4914F6CDD1D, return_index=True, return_inverse=True)
    return pa.array(list(map(address_text, high[firsts], low[firsts])), pa.string()).take(places)


def mac_text(mac: int) -> str | None:
    return int(mac).to_bytes(6).hex(":") if mac else None
