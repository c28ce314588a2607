"""The frames of a pcap or pcapng stream, in runs, as soon as their bytes arrive."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fedsharc.core.errors import InputError

MAGIC_BYTES = 4
_MAX_FRAME_BYTES = 2**18  # libpcap's own limit
_MAX_BLOCK_BYTES = 2**24
_READ = 2**20
_PCAP = {
    b"\xd4\xc3\xb2\xa1": ("<", 1e-6),
    b"\xa1\xb2\xc3\xd4": (">", 1e-6),
    b"\x4d\x3c\xb2\xa1": ("<", 1e-9),
    b"\xa1\xb2\x3c\x4d": (">", 1e-9),
}
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OBSOLETE_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_TIME_RESOLUTION, _TIME_OFFSET = 9, 14
_LAST_SECOND = 2**33  # the year 2242: nanoseconds up to it fit an int64


@dataclass(frozen=True)
class Frames:
    """Each array but `data` has an element for every frame."""

    data: np.ndarray  # uint8
    start: np.ndarray  # in `data`
    captured: np.ndarray  # bytes, which a snapshot length may have cut short
    on_wire: np.ndarray
    time: np.ndarray  # int64 nanoseconds since 1970
    link: np.ndarray  # the link type


def is_capture(first_bytes: bytes) -> bool:
    return first_bytes[:MAGIC_BYTES] in (*_PCAP, _PCAPNG)


def read_frames(read: Callable[[int], bytes], title: str, skipped: Counter[str]) -> Iterator[Frames]:
    """`read` may return fewer bytes than asked for, and none at the end. What is not a frame counts in `skipped`."""
    data = b""
    while len(data) < 24 and (more := read(_READ)):
        data += more
    if not is_capture(data) or len(data) < 24:
        fault = "ends inside its header" if is_capture(data) else "is not a capture" if data else "is empty"
        remedy = "Unpack it with zcat" if data.startswith(b"\x1f\x8b") else "Give pcap or pcapng, as from `tcpdump -w`"
        raise InputError(f"{title}: {fault}. {remedy}.")
    parser = _Pcapng(title, skipped) if data.startswith(_PCAPNG) else _Pcap(title, skipped)
    while True:
        frames, used = parser.parse(data)
        parser.offset += used
        if len(frames.start):
            yield frames
        if parser.fault:
            raise parser.fault
        try:
            more = read(_READ)
        except EOFError:  # of a gzip file that was cut
            more = b""
        if not more:
            break
        data = data[used:] + more
    if used < len(data):
        skipped["cut last packet"] += 1


@dataclass
class _Parser:
    title: str
    skipped: Counter[str]
    offset: int = 0  # in the stream, of the data being parsed
    order: str = "<"
    fault: InputError | None = None  # held back, so that the frames before it still count

    def damaged(self, place: int, fault: str) -> InputError:
        return InputError(
            f"{self.title}, byte {self.offset + place:,}: is damaged, as {fault}. "
            "Copy it again, or keep what comes before with `editcap`."
        )

    def words(self, data: np.ndarray, places: list[int], count: int) -> np.ndarray:
        """int64 [count, places]: the 32-bit numbers that follow each place."""
        chosen = data[np.array(places, np.int64)[:, None] + np.arange(4 * count)]
        return chosen.view(f"{self.order}u4").T.astype(np.int64)


@dataclass
class _Pcap(_Parser):
    link: int = 0
    tick: float = 0.0  # seconds

    def parse(self, data: bytes) -> tuple[Frames, int]:
        place, places = 0, []
        if not self.offset:
            self.order, self.tick = _PCAP[data[:MAGIC_BYTES]]
            # The upper bits tell of a checksum at the end of each frame.
            self.link, place = struct.unpack_from(f"{self.order}I", data, 20)[0] & 0xFFFF, 24
        length_at, end = struct.Struct(f"{self.order}8xI").unpack_from, len(data) - 16
        while place <= end:
            (length,) = length_at(data, place)
            if length > _MAX_FRAME_BYTES:
                self.fault = self.damaged(place, f"a packet claims {length:,} bytes")
                break
            if place + length > end:
                break
            places.append(place)
            place += 16 + length
        array = np.frombuffer(data, np.uint8)
        seconds, ticks, captured, on_wire = self.words(array, places, 4)
        time = seconds * 10**9 + ticks * round(self.tick * 1e9)
        start, link = np.array(places, np.int64) + 16, np.full(len(places), self.link)
        return Frames(array, start, captured, on_wire, time, link), place


@dataclass
class _Pcapng(_Parser):
    interfaces: list[tuple[int, int, int]] = field(default_factory=list)  # link, ticks a second, seconds to add

    def parse(self, data: bytes) -> tuple[Frames, int]:
        array, runs, places, place = np.frombuffer(data, np.uint8), [], list[int](), 0
        head = struct.Struct(f"{self.order}II").unpack_from
        while place + 12 <= len(data):
            kind, length = head(data, place)
            if kind != _PACKET and data.startswith(_PCAPNG, place):
                # A new section may have another byte order and other interfaces.
                runs.append(self._packets(array, places))
                if (order := _BYTE_ORDERS.get(data[place + 8 : place + 12])) is None:
                    raise self.damaged(place, "a section has no byte order")
                self.order, self.interfaces, places = order, [], []
                head = struct.Struct(f"{order}II").unpack_from
                length = head(data, place)[1]
            if length % 4 or not (32 if kind == _PACKET else 12) <= length <= _MAX_BLOCK_BYTES:
                self.fault = self.damaged(place, f"a block claims {length:,} bytes")
                break
            if place + length > len(data):
                break
            if kind == _PACKET:
                places.append(place)
            elif kind == _INTERFACE:
                self.interfaces.append(self._interface(data[place + 8 : place + length - 4], place))
            elif kind in (_OBSOLETE_PACKET, _SIMPLE_PACKET):
                self.skipped["in a simple or obsolete pcapng block"] += 1
            place += length
        runs.append(self._packets(array, places))
        return Frames(array, *map(np.concatenate, zip(*runs, strict=True))), place

    def _interface(self, body: bytes, block: int) -> tuple[int, int, int]:
        if len(body) < 8:
            raise self.damaged(block, "an interface is not described")
        ticks, offset, place = 10**6, 0, 8
        while place + 4 <= len(body):
            code, length = struct.unpack_from(f"{self.order}HH", body, place)
            value, place = body[place + 4 : place + 4 + length], place + 4 + length + -length % 4
            if code == _TIME_RESOLUTION and len(value) == 1:
                ticks = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif code == _TIME_OFFSET and len(value) == 8:
                (offset,) = struct.unpack(f"{self.order}q", value)
        if ticks >= 2**63 or abs(offset) > _LAST_SECOND:
            raise self.damaged(block, "an interface's clock is impossible")
        return struct.unpack_from(f"{self.order}H", body)[0], ticks, offset

    def _packets(self, data: np.ndarray, places: list[int]) -> tuple[np.ndarray, ...]:
        _, length, interface, high, low, captured, on_wire = self.words(data, places, 7)
        self._check(places, captured > length - 32, "a packet is longer than its block")
        self._check(places, interface >= len(self.interfaces), "a packet names an unknown interface")
        link, ticks, offset = np.array(self.interfaces, np.int64).reshape(-1, 3)[interface].T
        seconds, rest = np.divmod(high << 32 | low, ticks)
        self._check(places, (seconds + offset < 0) | (seconds > _LAST_SECOND - offset), "a packet's time is impossible")
        time = (seconds + offset) * 10**9 + np.rint(rest * (1e9 / ticks)).astype(np.int64)
        return np.array(places, np.int64) + 28, captured, on_wire, time, link

    def _check(self, places: list[int], is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            raise self.damaged(places[is_wrong.argmax()], fault)
