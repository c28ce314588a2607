"""Frames to header records. `benchmarks/captures.py` times it beside dpkt."""

from collections import Counter

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.readers.dns_names import read_question
from fedsharc.packets.readers.links import (
    ARP,
    ENCRYPTED,
    IPV4,
    IPV6,
    OTHER,
    UNKNOWN_LINK,
    first_layer,
    inside_tunnel,
    peel,
)
from fedsharc.packets.readers.octets import big
from fedsharc.packets.records import (
    ADVERTISEMENT,
    DNS_PORT,
    ECHO_REQUEST,
    ICMP,
    ICMP6,
    IPV4_PREFIX,
    PACKET,
    SOLICITATION,
    TCP,
    UDP,
    UNREACHABLE,
    Fields,
    hashed,
)

_KEPT, _CUT, _NOT_IP, _DAMAGED, _ENCRYPTED, _TUNNEL_FRAGMENT, _UNKNOWN_LINK = range(7)
_REASONS = {
    _CUT: "cut short inside its headers",
    _NOT_IP: "neither IP nor ARP",
    _DAMAGED: "with a damaged IP header",
    _ENCRYPTED: "encrypted 802.11",
    _TUNNEL_FRAGMENT: "later fragment of a mirrored packet",
}
_ETHERNET_HEADER, _SHORTEST_FRAME, _CHECKSUM = 14, 60, 4
_MAX_TUNNELS, _MAX_EXTENSIONS = 4, 8
_EXTENSIONS, _FRAGMENT_HEADER = (0, 43, 60), 44
_TUNNEL_SLOTS = 1024


class Decoder:
    def __init__(self, skipped: Counter[str]) -> None:
        self._skipped, self._tunnels = skipped, np.zeros(_TUNNEL_SLOTS, np.int64)

    def decode(self, data: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """A frame that gives no record is counted under the reason."""
        packets, outcomes = np.zeros(len(frames), PACKET), np.empty(len(frames), np.uint8)
        kept = _decode(data, frames, packets, packets.view(np.uint8), outcomes, self._tunnels)
        if kept < len(frames):
            counts = np.bincount(outcomes, minlength=_UNKNOWN_LINK).tolist()
            self._skipped += Counter({reason: counts[outcome] for outcome, reason in _REASONS.items()})
            for link, count in Counter(frames["link"][outcomes == _UNKNOWN_LINK].tolist()).items():
                self._skipped[f"of the link type {link}, which is not read"] += count
        return packets[:kept]


@per_packet
def _decode(
    data: np.ndarray,
    frames: np.ndarray,
    packets: np.ndarray,
    raw: np.ndarray,
    outcomes: np.ndarray,
    tunnels: np.ndarray,
) -> int:
    kept = 0
    for index in range(len(frames)):
        outcomes[index] = _decode_frame(data, frames[index], packets[kept], tunnels)
        if outcomes[index] == _KEPT:
            kept += 1
        else:
            raw[kept * packets.itemsize : (kept + 1) * packets.itemsize] = 0
    return kept


@per_packet
def _decode_frame(data: np.ndarray, frame: Fields, packet: Fields, tunnels: np.ndarray) -> int:
    """`tunnels` remembers the ends of tunnels, since a later fragment does not show what it carries."""
    layer, place = first_layer(data, frame, packet)
    end, packet.time, packet.copies = frame.start + frame.captured, frame.time, 1
    for depth in range(_MAX_TUNNELS + 1):
        layer, place = peel(data, layer, place, packet)
        if layer == UNKNOWN_LINK:
            return _UNKNOWN_LINK
        if place + (20 if layer == IPV4 else 40 if layer == IPV6 else 28 if layer == ARP else 0) > end:
            return _CUT
        if layer not in (IPV4, IPV6, ARP):
            return _ENCRYPTED if layer == ENCRYPTED else _NOT_IP
        on_wire = frame.start + frame.on_wire - place + _ETHERNET_HEADER
        if layer == ARP:
            _read_arp(data, place, packet)
            packet.length = _length(on_wire, 28, False)
            return _KEPT
        payload, stated = _read_ipv4(data, place, packet) if layer == IPV4 else _read_ipv6(data, place, packet)
        if not payload:
            return _DAMAGED
        packet.length = _length(on_wire, stated, depth > 0)
        ends = hashed(hashed(packet.source_low, packet.destination_low), packet.protocol)
        if packet.is_later_fragment:
            return _TUNNEL_FRAGMENT if tunnels[ends % _TUNNEL_SLOTS] == ends else _KEPT
        layer, place = inside_tunnel(data, payload, end, packet)
        if layer == OTHER or depth == _MAX_TUNNELS:
            break
        tunnels[ends % _TUNNEL_SLOTS], packet.source_mac, packet.is_to_group = ends, 0, False
    return _read_transport(data, payload, end, packet)


@per_packet
def _length(on_wire: int, stated: int, is_tunnelled: bool) -> int:
    """With the padding of a short frame, but without a checksum or trailer that the capture did not declare."""
    own = stated + _ETHERNET_HEADER
    if not stated or (on_wire < own and not is_tunnelled):  # a network card fills the length in, or it is false
        return min(max(on_wire, 0), 2**30)
    return own if on_wire == own + _CHECKSUM != _SHORTEST_FRAME else max(own, min(on_wire, _SHORTEST_FRAME))


@per_packet
def _read_arp(data: np.ndarray, place: int, packet: Fields) -> None:
    packet.source_high, packet.source_low = 0, IPV4_PREFIX | big(data, place + 14, 4)
    packet.destination_high, packet.destination_low = 0, IPV4_PREFIX | big(data, place + 24, 4)
    packet.protocol = packet.time_to_live = 0
    packet.is_arp, packet.is_ipv6, packet.source_mac = True, False, big(data, place + 8, 6)
    is_announcement = packet.source_low == packet.destination_low
    packet.message = ADVERTISEMENT if big(data, place + 6, 2) == 2 or is_announcement else SOLICITATION
    packet.is_to_group = is_announcement


@per_packet
def _read_ipv4(data: np.ndarray, place: int, packet: Fields) -> tuple[int, int]:
    """The place of the payload, or 0 if the header is damaged; and the length that it states."""
    first, destination = big(data, place, 1), big(data, place + 16, 4)
    packet.source_high, packet.source_low = 0, IPV4_PREFIX | big(data, place + 12, 4)
    packet.destination_high, packet.destination_low = 0, IPV4_PREFIX | destination
    packet.time_to_live, packet.protocol = big(data, place + 8, 1), big(data, place + 9, 1)
    packet.is_ipv6, packet.is_later_fragment = False, big(data, place + 6, 2) & 0x1FFF > 0
    packet.is_to_group |= destination >> 28 == 14 or destination == 0xFFFFFFFF
    return place + 4 * (first & 15) if 0x45 <= first <= 0x4F else 0, big(data, place + 2, 2)


@per_packet
def _read_ipv6(data: np.ndarray, place: int, packet: Fields) -> tuple[int, int]:
    packet.source_high, packet.source_low = big(data, place + 8, 8), big(data, place + 16, 8)
    packet.destination_high, packet.destination_low = big(data, place + 24, 8), big(data, place + 32, 8)
    packet.is_ipv6, packet.time_to_live = True, big(data, place + 7, 1)
    packet.is_to_group |= big(data, place + 24, 1) == 0xFF
    following, payload, stated = big(data, place + 6, 1), place + 40, big(data, place + 4, 2)
    for _ in range(_MAX_EXTENSIONS):
        if following == _FRAGMENT_HEADER:
            packet.is_later_fragment = big(data, payload + 2, 2) >> 3 > 0
            following, payload = big(data, payload, 1), payload + 8
        elif following in _EXTENSIONS and not packet.is_later_fragment:
            following, payload = big(data, payload, 1), payload + 8 + 8 * big(data, payload + 1, 1)
        else:
            break
    packet.protocol = following
    return payload if big(data, place, 1) >> 4 == 6 else 0, stated + 40 * (stated > 0)


@per_packet
def _read_transport(data: np.ndarray, place: int, end: int, packet: Fields) -> int:
    if packet.protocol in (TCP, UDP):
        is_tcp = packet.protocol == TCP
        if place + (14 if is_tcp else 4) > end:
            return _CUT
        packet.source_port, packet.destination_port = big(data, place, 2), big(data, place + 2, 2)
        packet.header_length = 4 * (big(data, place + 12, 1) >> 4) if is_tcp else 8
        packet.tcp_flags = big(data, place + 13, 1) if is_tcp else 0
        message = place + packet.header_length + 2 * is_tcp
        # One question, in a standard query.
        if packet.destination_port == DNS_PORT and message + 12 < end and big(data, message + 2, 4) & 0xF800FFFF == 1:
            read_question(data, message + 12, end, packet)
    elif packet.protocol == ICMP and place < end:
        kind = big(data, place, 1)
        packet.message = ECHO_REQUEST if kind in (8, 13, 17) else UNREACHABLE if kind == 3 else 0
    elif packet.protocol == ICMP6 and place < end:
        _read_icmp6(data, place, end, packet)
    return _KEPT


@per_packet
def _read_icmp6(data: np.ndarray, place: int, end: int, packet: Fields) -> None:
    kind, high, low = big(data, place, 1), big(data, place + 8, 8), big(data, place + 16, 8)
    packet.message = ECHO_REQUEST if kind == 128 else UNREACHABLE if kind == 1 else 0
    if kind == 135 and place + 24 <= end:
        packet.message, packet.destination_high, packet.destination_low = SOLICITATION, high, low
        packet.is_to_group = False
    elif kind == 136 and place + 24 <= end:
        packet.message, packet.source_high, packet.source_low = ADVERTISEMENT, high, low
        if place + 32 <= end and big(data, place + 24, 2) == 0x0201:  # the target's link address
            packet.source_mac = big(data, place + 26, 6)
