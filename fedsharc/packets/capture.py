"""A capture in a file or on a stream, read once from start to end."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import DESTINATION, PACKET_LAYOUT, SOURCE, TIME, WINDOW, load_layout
from fedsharc.data.readers.sources import Source
from fedsharc.packets.frames import MAGIC_BYTES, is_capture, read_frames
from fedsharc.packets.headers import Packets, decode
from fedsharc.packets.windows import main_addresses, summarise_windows


@dataclass(frozen=True)
class Stretch:
    """Consecutive packets."""

    packets: Packets
    time_before: int | None  # of the packet before them

    def rows(self, window: int) -> pa.RecordBatch:
        """As `row_schema` has it."""
        time = self.packets.time[::window] // 1000
        addresses = map(_dotted, main_addresses(self.packets, window))
        values = summarise_windows(self.packets, window, self.time_before).values()
        return pa.record_batch([time, *addresses, np.full(len(time), window), *values], schema=row_schema())


@dataclass
class Capture:
    source: Path | IO[bytes]
    packets: int = 0  # so far
    skipped: Counter[str] = field(default_factory=Counter)  # reason -> frames

    @property
    def title(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else _stream_title(self.source)

    def stretches(self, window: int) -> Iterator[Stretch]:
        """Whole windows, as soon as they have arrived. The last one may be short."""
        waiting, time_before = None, None
        with self._open() as (stream, _):
            for frames in read_frames(cast(io.BufferedReader, stream).read1, self.title, self.skipped):
                arrived = decode(frames, self.skipped)
                self.packets += len(arrived)
                waiting = waiting + arrived if waiting else arrived
                if whole := len(waiting) // window * window:
                    yield Stretch(waiting[:whole], time_before)
                    waiting, time_before = waiting[whole:], waiting.time[whole - 1]
        if waiting:
            yield Stretch(waiting, time_before)
        if not self.packets:
            reasons = "".join(f"; {reason} ({frames:,})" for reason, frames in self.skipped.most_common())
            raise InputError(
                f"{self.title}: has no IPv4 or ARP packet{reasons}. Capture on an Ethernet interface, or with `-i any`."
            )

    def _open(self) -> AbstractContextManager[tuple[IO[bytes], Any]]:
        if not isinstance(self.source, Path):
            return nullcontext((self.source, None))
        if not self.source.exists():
            raise InputError(f"{self.source}: no such file. Check the path.")
        return Source(self.source, size=0).open()


def holds_capture(path: Path) -> bool:
    """By its first bytes, whatever its name. A pipe cannot be looked into, and no table is read from one."""
    if not path.is_file():
        return path.is_fifo()
    with Source(path, size=0).open() as (stream, _):
        return is_capture(stream.read(MAGIC_BYTES))


def row_schema() -> pa.Schema:
    beside = {TIME: pa.timestamp("us", "UTC"), SOURCE: pa.string(), DESTINATION: pa.string(), WINDOW: pa.int64()}
    return pa.schema(beside | dict.fromkeys(load_layout(PACKET_LAYOUT).columns, pa.float64()))


def _stream_title(stream: IO[bytes]) -> str:
    name = getattr(stream, "name", "<stdin>")
    return "standard input" if name == "<stdin>" else str(name)


def _dotted(addresses: np.ndarray) -> pa.Array:
    distinct, places = np.unique(addresses, return_inverse=True)
    texts = [".".join(map(str, address.to_bytes(4))) for address in distinct.tolist()]
    return pa.array(texts, pa.string()).take(places)
