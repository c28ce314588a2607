"""What a record keeps of a DNS query."""

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.readers.octets import big
from fedsharc.packets.records import DNS_QUERY, DOMAIN_BYTES, Fields, hashed

# A, NS, SOA, PTR, AAAA, SRV, NAPTR, DS, DNSKEY, SVCB and HTTPS. 0 stands for a question that was cut short.
_USUAL_TYPES = (0, 1, 2, 6, 12, 28, 33, 35, 43, 48, 64, 65)
_LONGEST_NAME, _LONGEST_LABEL = 255, 63
_LONGEST_TOP_LEVEL, _INTERNATIONAL = 24, int.from_bytes(b"xn--")
_ENDINGS = tuple(map(int.from_bytes, b"co com org net ac edu gov go gob or ne mil sch nom ltd".split()))
_POINTER, _ARPA = 12, int.from_bytes(b"arpa")
_DOT = ord(".")


@per_packet
def read_question(data: np.ndarray, start: int, end: int, packet: Fields) -> None:
    """From a name in labels at `start`, and the type after it.

    The domain is the last two labels, or three under a country's own endings, such as co.uk.
    """
    place, last, second, third = start, start, start, start
    while place < min(end, start + _LONGEST_NAME) and 0 < data[place] <= _LONGEST_LABEL:
        third, second, last, place = second, last, place, place + 1 + big(data, place, 1)
    if place == start or (place < end and data[place]):
        return
    stop = min(place, end)
    # Names that were cut off, or end in what no top-level domain looks like, have no domain. They count as of one.
    has_domain = place < end and _is_top_level(data, last)
    domain = stop if not has_domain else third if data[last] == 2 and _word(data, second) in _ENDINGS else second
    kind = big(data, place + 1, 2) if place + 3 <= end else 0
    packet.message, packet.subdomain_length = DNS_QUERY, min(domain - start, _LONGEST_NAME)
    packet.is_rare_query = kind not in _USUAL_TYPES
    first_shown = max(domain + 1, stop - DOMAIN_BYTES)
    for index in range(start, stop):
        letter = big(data, index, 1)
        letter |= 0x20 * (65 <= letter <= 90)  # resolvers vary the case
        packet.name_hash = hashed(packet.name_hash, letter)
        if index > domain:
            packet.domain_hash = hashed(packet.domain_hash, letter)
            if index >= first_shown:
                packet.domain[index - first_shown] = _DOT if index in (second, last) else letter
    packet.domain_hash |= 1
    if kind == _POINTER and has_domain and _word(data, last) == _ARPA:  # reverse lookups count as of one name
        packet.name_hash = packet.domain_hash


@per_packet
def _word(data: np.ndarray, label: int) -> int:
    """A label of up to four letters as a number, in lower case."""
    length = big(data, label, 1)
    return big(data, label + 1, length) | 0x20202020 >> 8 * (4 - length) if length <= 4 else 0


@per_packet
def _is_top_level(data: np.ndarray, label: int) -> bool:
    length = big(data, label, 1)
    for index in range(label + 1, label + 1 + length):
        if 48 <= data[index] <= 57:  # a digit
            return big(data, label + 1, 4) == _INTERNATIONAL
    return length <= _LONGEST_TOP_LEVEL
