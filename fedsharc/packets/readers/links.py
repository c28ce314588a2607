"""What stands before the IP or ARP header: link layers, tags, labels, and the tunnels of mirror ports.

A layer is named by its EtherType, or by one of the codes below. Each step returns the next layer and its place.
"""

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.readers.octets import big, little
from fedsharc.packets.records import GRE, UDP, Fields, is_private

IPV4, ARP, IPV6 = 0x0800, 0x0806, 0x86DD
OTHER, UNKNOWN_LINK, ENCRYPTED = 0, -1, -2
_ETHERNET, _PPP, _PPPOE, _MPLS, _MPLS_GROUP, _ERSPAN, _ERSPAN_3 = 0x6558, 0x880B, 0x8864, 0x8847, 0x8848, 0x88BE, 0x22EB
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_ANY_IP, _WIFI, _PADDED_WIFI, _SNAP = range(0x10000, 0x10004)
_LONGEST_802_3 = 1500  # a smaller EtherType is a length
_IP_IN_IP, _IPV6_IN_IP = 4, 41
_VXLAN_PORTS, _GENEVE_PORT, _TZSP_PORT = (4789, 8472), 6081, 37008
_MAX_LAYERS = 16
_NFLOG_SOURCE_MAC, _NFLOG_PAYLOAD = 8, 9


@per_packet
def first_layer(data: np.ndarray, frame: Fields, packet: Fields) -> tuple[int, int]:
    """By the link type, as tcpdump.org numbers them."""
    link, place = frame.link, frame.start
    if link == 1:
        return _ETHERNET, place
    if link == 113:  # Linux cooked
        packet.source_mac = big(data, place + 6, 6) if big(data, place + 4, 2) == 6 else 0
        return big(data, place + 14, 2), place + 16
    if link == 276:  # its version 2
        packet.source_mac = big(data, place + 12, 6) if big(data, place + 11, 1) == 6 else 0
        return big(data, place, 2), place + 20
    if link in (0, 108):  # loopback on BSD and macOS
        return _ANY_IP, place + 4
    if link in (12, 14, 101, 228, 229):
        return _ANY_IP, place
    if link in (9, 50):
        return _PPP, place
    if link == 51:
        return _PPPOE, place
    if link == 105:
        return _WIFI, place
    if link == 127:
        return _after_radiotap(data, frame)
    if link == 192:  # per-packet information
        return _ETHERNET if little(data, place + 4, 4) == 1 else _WIFI, place + little(data, place + 2, 2)
    if link == 239:
        return _after_nflog(data, frame, packet)
    return UNKNOWN_LINK, place


@per_packet
def peel(data: np.ndarray, layer: int, place: int, packet: Fields) -> tuple[int, int]:
    """Down to IP, ARP or what is not read. The innermost link's addresses go into `packet`."""
    for _ in range(_MAX_LAYERS):
        if layer == _ETHERNET:
            packet.is_to_group, packet.source_mac = big(data, place, 1) & 1, big(data, place + 6, 6)
            layer, place = big(data, place + 12, 2), place + 14
            layer = _SNAP if 0 < layer <= _LONGEST_802_3 else layer
        elif layer in (IPV4, IPV6, ARP):
            break
        elif layer in _VLAN_TAGS:
            layer, place = big(data, place + 2, 2), place + 4
        elif layer == _ANY_IP:
            version = big(data, place, 1) >> 4
            layer = IPV4 if version == 4 else IPV6 if version == 6 else OTHER
        elif layer in (_MPLS, _MPLS_GROUP):
            is_last, place = big(data, place + 2, 1) & 1, place + 4
            if is_last:  # IP, or a pseudowire with or without its control word
                version = big(data, place, 1) >> 4
                layer, place = _ANY_IP if version in (4, 6) else _ETHERNET, place + 4 * (big(data, place, 2) == 0)
        elif layer == _PPPOE:
            layer, place = _PPP, place + 6
        elif layer == _PPP:
            place += 2 * (big(data, place, 2) == 0xFF03)
            size = 2 - (big(data, place, 1) & 1)
            layer, place = _ANY_IP if big(data, place, size) in (0x21, 0x57) else OTHER, place + size
        elif layer in (_WIFI, _PADDED_WIFI):
            layer, place = _after_wifi(data, place, layer == _PADDED_WIFI, packet)
        elif layer == _SNAP:
            if big(data, place, 3) != 0xAAAA03:
                return OTHER, place
            layer, place = big(data, place + 6, 2), place + 8
        else:
            break
    return layer, place


@per_packet
def inside_tunnel(data: np.ndarray, place: int, end: int, packet: Fields) -> tuple[int, int]:
    """What the IP packet whose payload is at `place` carries, or OTHER if it is no tunnel."""
    if packet.protocol in (_IP_IN_IP, _IPV6_IN_IP):
        return _ANY_IP, place
    if packet.protocol == GRE:
        return _inside_gre(data, place, packet)
    if packet.protocol == UDP and place + 16 <= end:
        port, place = big(data, place + 2, 2), place + 8
        if port in _VXLAN_PORTS and big(data, place, 1) & 0x7F == 0x08 and not big(data, place + 7, 1):
            return _ETHERNET, place + 8
        if port == _GENEVE_PORT and big(data, place, 1) < 64 and big(data, place + 2, 2) in (_ETHERNET, IPV4, IPV6):
            return big(data, place + 2, 2), place + 8 + 4 * big(data, place, 1)
        if port == _TZSP_PORT and big(data, place, 2) in (0x100, 0x101) and big(data, place + 2, 2) in (1, 18):
            layer, place = _ETHERNET if big(data, place + 2, 2) == 1 else _WIFI, place + 4
            while place < end and data[place] != 1:  # 0 is padding, and 1 ends the tags
                place += 2 + big(data, place + 1, 1) if data[place] else 1
            return layer, place + 1
    return OTHER, place


@per_packet
def _inside_gre(data: np.ndarray, place: int, packet: Fields) -> tuple[int, int]:
    flags, layer = big(data, place, 2), big(data, place + 2, 2)
    has_sequence = flags >> 12 & 1
    place += 4 + 4 * ((flags >> 15) + (flags >> 13 & 1) + has_sequence)  # the checksum and the key
    if flags & 7:  # PPTP
        return OTHER, place
    if layer == _ERSPAN:
        return _ETHERNET, place + 8 * has_sequence
    if layer == _ERSPAN_3:
        return _ETHERNET, place + 12 + 8 * (big(data, place + 11, 1) & 1)
    if layer not in (_ETHERNET, IPV4, IPV6, _MPLS):
        return OTHER, place
    if flags == 0 and _is_filler(data, place + 14 * (layer == _ETHERNET), packet):
        return OTHER, place
    return layer, place


@per_packet
def _is_filler(data: np.ndarray, place: int, packet: Fields) -> bool:
    """A GRE flood carries UDP between random ports and addresses. Unwrapping it would hide both attacker and target."""
    source, destination = big(data, place + 12, 4), big(data, place + 16, 4)
    is_udp = big(data, place, 1) == 0x45 and big(data, place + 9, 1) == UDP
    is_foreign = not is_private(0, destination) or destination == packet.destination_low & 0xFFFFFFFF
    lower_port = min(big(data, place + 20, 2), big(data, place + 22, 2))
    return is_udp and is_foreign and not is_private(0, source) and lower_port >= 1024


@per_packet
def _after_radiotap(data: np.ndarray, frame: Fields) -> tuple[int, int]:
    start, field, present = frame.start, 8, little(data, frame.start + 4, 4)
    while little(data, start + field - 4, 4) >> 31:
        field += 4
    if present & 1:  # a timer of eight aligned bytes stands before the flags
        field += -field % 8 + 8
    flags = big(data, start + field, 1) if present & 2 else 0
    has_checksum, is_padded, is_damaged = flags & 0x10, flags & 0x20, flags & 0x40
    frame.on_wire -= 4 * bool(has_checksum)
    return OTHER if is_damaged else _PADDED_WIFI if is_padded else _WIFI, start + little(data, start + 2, 2)


@per_packet
def _after_wifi(data: np.ndarray, place: int, is_padded: bool, packet: Fields) -> tuple[int, int]:
    kind, flags = big(data, place, 1), big(data, place + 1, 1)
    if kind & 0x4C != 0x08:  # no data
        return OTHER, place
    if flags & 0x40:
        return ENCRYPTED, place
    to_network, from_network, has_quality = flags & 1, flags >> 1 & 1, kind >> 7
    packet.is_to_group = big(data, place + (16 if to_network else 4), 1) & 1
    packet.source_mac = big(data, place + (24 if to_network and from_network else 16 if from_network else 10), 6)
    length = 24 + 6 * (to_network & from_network)
    is_aggregate = has_quality and big(data, place + length, 1) >> 7
    length += has_quality * (2 + 4 * (flags >> 7))
    place += length + is_padded * (-length % 4)
    if is_aggregate:  # its first frame stands for it
        packet.source_mac, place = big(data, place + 6, 6), place + 14
    return _SNAP, place


@per_packet
def _after_nflog(data: np.ndarray, frame: Fields, packet: Fields) -> tuple[int, int]:
    """Its attributes are in the byte order of the machine that wrote them, which a small type gives away."""
    place, family = frame.start + 4, big(data, frame.start, 1)
    while place + 4 <= frame.start + frame.captured:
        length, kind = little(data, place, 2), little(data, place + 2, 2) & 0x3FFF
        if kind > 0xFF:
            length, kind = big(data, place, 2), big(data, place + 2, 2) & 0x3FFF
        if kind == _NFLOG_PAYLOAD:
            return ARP if family == 3 else _ANY_IP, place + 4
        if kind == _NFLOG_SOURCE_MAC and big(data, place + 4, 2) == 6:
            packet.source_mac = big(data, place + 8, 6)
        place += max(length + -length % 4, 4)
    return OTHER, place
