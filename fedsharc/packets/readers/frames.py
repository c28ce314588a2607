"""The frames of pcap and pcapng captures, in runs, as soon as their bytes arrive. One may follow another."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.core.errors import InputError
from fedsharc.packets.readers.octets import big, little
from fedsharc.packets.records import SECOND

_MAX_FRAME_BYTES = 2**18  # libpcap's own limit
_MAX_BLOCK_BYTES = 2**24
# The first bytes -> the byte order, and the ticks in a second.
_PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 10**6),
    b"\xa1\xb2\xc3\xd4": (">", 10**6),
    b"\x4d\x3c\xb2\xa1": ("<", 10**9),
    b"\xa1\xb2\x3c\x4d": (">", 10**9),
}
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_MAGIC = tuple(int.from_bytes(first) for first in (*_PCAP, _PCAPNG))
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OBSOLETE_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_TIME_RESOLUTION, _CHECKSUM_LENGTH, _TIME_OFFSET = 9, 13, 14
_LAST_SECOND = 2**33  # the year 2242: nanoseconds up to it fit an int64

# `start` is in the data, `captured` may have been cut short by a snapshot length, and `on_wire` has no checksum.
FRAME = np.dtype([(name, "i8") for name in ("start", "captured", "on_wire", "time", "link")])
_NO_FAULT, _TOO_LONG, _UNKNOWN_INTERFACE, _IMPOSSIBLE_TIME = range(4)
_FAULTS = (
    "",
    "a packet is longer than its block",
    "a packet names an unknown interface",
    "a packet's time is impossible",
)


def is_capture(first_bytes: bytes) -> bool:
    return first_bytes[:4] in (*_PCAP, _PCAPNG)


def read_frames(chunks: Iterable[bytes], title: str, skipped: Counter[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk, some bytes and the frames in them. Those before a fault come out before it is raised."""
    parser, data = _Parser(title, skipped), b""
    for chunk in chunks:
        data += chunk
        frames, used, fault = parser.parse(data)
        yield np.frombuffer(data, np.uint8), frames
        if fault:
            raise fault
        data, parser.offset = data[used:], parser.offset + used
    if not parser.offset:
        raise InputError(f"{title}: ends inside its header. Copy it again.")
    if data:
        skipped["cut last packet"] += 1


@dataclass
class _Parser:
    title: str
    skipped: Counter[str]
    offset: int = 0  # in the stream, of the data being parsed
    order: str = "<"
    is_pcapng: bool = False
    # Each one's link, ticks a second, seconds to add and bytes of checksum.
    interfaces: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.int64))

    def parse(self, data: bytes) -> tuple[np.ndarray, int, InputError | None]:
        array, frames, count, place = np.frombuffer(data, np.uint8), np.empty(len(data) // 16, FRAME), 0, 0
        try:
            while True:
                if len(self.interfaces) or self.is_pcapng:
                    walk = _walk_blocks if self.is_pcapng else _walk_records
                    place, count, fault = walk(array, place, self.order == ">", self.interfaces, frames, count)
                    if fault:
                        raise self._damaged(place, _FAULTS[fault])
                if not (length := self._step_over(data, place)):
                    return frames[:count], place, None
                place += length
        except InputError as error:
            return frames[:count], place, error

    def _step_over(self, data: bytes, place: int) -> int:
        """The length of what is no whole packet: a header or another block. 0 if more must arrive first."""
        if len(data) - place < 12:
            return 0
        first = data[place : place + 4]
        if first in _PCAP:
            return self._pcap_header(data[place : place + 24])
        if first == _PCAPNG:
            if (order := _BYTE_ORDERS.get(data[place + 8 : place + 12])) is None:
                raise self._damaged(place, "a section has no byte order")
            self.order, self.is_pcapng, self.interfaces = order, True, self.interfaces[:0]
        kind, length, captured = struct.unpack_from(f"{self.order}III", data, place)
        if not self.is_pcapng:
            if captured > _MAX_FRAME_BYTES:
                raise self._damaged(place, f"a packet claims {captured:,} bytes")
            return 0
        if length % 4 or not (32 if kind == _PACKET else 12) <= length <= _MAX_BLOCK_BYTES:
            raise self._damaged(place, f"a block claims {length:,} bytes")
        if place + length > len(data):
            return 0
        if kind == _INTERFACE:
            self.interfaces = np.vstack([self.interfaces, self._interface(data[place + 8 : place + length - 4], place)])
        elif kind in (_OBSOLETE_PACKET, _SIMPLE_PACKET):
            self.skipped["in a simple or obsolete pcapng block"] += 1
        return length

    def _pcap_header(self, header: bytes) -> int:
        if len(header) < 24:
            return 0
        (self.order, ticks), self.is_pcapng = _PCAP[header[:4]], False
        (link,) = struct.unpack_from(f"{self.order}I", header, 20)
        checksum = 2 * (link >> 28) if link & 1 << 26 else 0
        self.interfaces = np.array([[link & 0xFFFF, ticks, 0, checksum]])
        return 24

    def _interface(self, body: bytes, block: int) -> tuple[int, int, int, int]:
        if len(body) < 8:
            raise self._damaged(block, "an interface is not described")
        ticks, offset, checksum, place = 10**6, 0, 0, 8
        while place + 4 <= len(body):
            code, length = struct.unpack_from(f"{self.order}HH", body, place)
            value, place = body[place + 4 : place + 4 + length], place + 4 + length + -length % 4
            if code == _TIME_RESOLUTION and len(value) == 1:
                ticks = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif code == _TIME_OFFSET and len(value) == 8:
                (offset,) = struct.unpack(f"{self.order}q", value)
            elif code == _CHECKSUM_LENGTH and len(value) == 1:
                checksum = value[0] if value[0] < 8 else value[0] // 8  # writers give bytes or bits
        if ticks >= 2**63 or abs(offset) > _LAST_SECOND:
            raise self._damaged(block, "an interface's clock is impossible")
        return struct.unpack_from(f"{self.order}H", body)[0], ticks, offset, checksum

    def _damaged(self, place: int, fault: str) -> InputError:
        return InputError(
            f"{self.title}, byte {self.offset + place:,}: is damaged, as {fault}. "
            "Copy it again, or keep what comes before with `editcap`."
        )


@per_packet
def _word(data: np.ndarray, place: int, is_big: bool) -> int:
    return big(data, place, 4) if is_big else little(data, place, 4)


@per_packet
def _walk_records(
    data: np.ndarray, place: int, is_big: bool, interfaces: np.ndarray, frames: np.ndarray, count: int
) -> tuple[int, int, int]:
    """Adds pcap's packets to `frames` until something else comes. Returns that place, their count and a fault."""
    tick = SECOND // interfaces[0, 1]
    while place + 16 <= len(data) and big(data, place, 4) not in _MAGIC:
        captured = _word(data, place + 8, is_big)
        if captured > _MAX_FRAME_BYTES or place + 16 + captured > len(data):
            break
        frame = frames[count]
        frame.start, frame.captured, frame.link = place + 16, captured, interfaces[0, 0]
        frame.on_wire = max(_word(data, place + 12, is_big), captured) - interfaces[0, 3]
        frame.time = _word(data, place, is_big) * SECOND + _word(data, place + 4, is_big) * tick
        place, count = place + 16 + captured, count + 1
    return place, count, _NO_FAULT


@per_packet
def _walk_blocks(
    data: np.ndarray, place: int, is_big: bool, interfaces: np.ndarray, frames: np.ndarray, count: int
) -> tuple[int, int, int]:
    """The same for pcapng."""
    while place + 32 <= len(data) and _word(data, place, is_big) == _PACKET:
        length, interface = _word(data, place + 4, is_big), _word(data, place + 8, is_big)
        if length % 4 or not 32 <= length <= min(_MAX_BLOCK_BYTES, len(data) - place):
            break
        captured = _word(data, place + 20, is_big)
        if captured > length - 32:
            return place, count, _TOO_LONG
        if interface >= len(interfaces):
            return place, count, _UNKNOWN_INTERFACE
        ticks, offset = interfaces[interface, 1], interfaces[interface, 2]
        stamp = _word(data, place + 12, is_big) << 32 | _word(data, place + 16, is_big)
        seconds, rest = stamp // ticks, stamp % ticks
        if not -offset <= seconds <= _LAST_SECOND - offset:
            return place, count, _IMPOSSIBLE_TIME
        frame = frames[count]
        frame.start, frame.captured, frame.link = place + 28, captured, interfaces[interface, 0]
        frame.on_wire = max(_word(data, place + 24, is_big), captured) - interfaces[interface, 3]
        frame.time = (seconds + offset) * SECOND + round(rest * (1e9 / ticks))
        place, count = place + length, count + 1
    return place, count, _NO_FAULT
