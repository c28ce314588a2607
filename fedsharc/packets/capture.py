"""Traffic in files or on a stream, as pcap, pcapng or Zeek logs, read once from start to end."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.data.readers.sources import files_in
from fedsharc.packets.readers.frames import is_capture, read_frames
from fedsharc.packets.readers.headers import Decoder
from fedsharc.packets.readers.streams import file_chunks, is_live, is_packed, stream_chunks
from fedsharc.packets.readers.zeek_logs import has_labels, log_kind, read_lines
from fedsharc.packets.readers.zeek_records import merged, records_of
from fedsharc.packets.records import SECOND, Batch

PACKETS, CONNECTIONS, QUERIES = "packets", "conn", "dns"
_FIRST_BYTES = 4096
_DELIVERY_SECONDS = 1.0  # for which tcpdump may sit on a packet
_REMEDY = "Give pcap or pcapng, as from `tcpdump -w`, or Zeek's conn.log and dns.log"


@dataclass
class Capture:
    """`source` is a stream, or files and folders of them, which are read in the order of their first packets."""

    source: Path | Sequence[Path] | IO[bytes]
    home_nets: Sequence[str] = ()  # the local networks, if the user names them
    ordinary_only: bool = False  # of a labelled Zeek log, only the benign connections
    packets: int = 0  # so far
    skipped: Counter[str] = field(default_factory=Counter)  # reason -> frames or lines
    has_logs: bool = False  # among what has been read
    latest: int = 0  # the last packet's time
    longest_silence: ClassVar[float] = math.inf  # seconds that the clock runs on without packets

    def __post_init__(self) -> None:
        paths = [self.source] if isinstance(self.source, Path) else self.source
        self._stream, self.files = None if isinstance(paths, Sequence) else paths, list[Path]()
        if isinstance(paths, Sequence):
            self.title = "".join(map(str, paths[:1])) + f" and {len(paths) - 1} more" * (len(paths) > 1)
            self.files = list(dict.fromkeys(file for path in paths for file in _files_of(path)))
        else:
            self.title = str(getattr(paths, "name", "<stdin>")).replace("<stdin>", "standard input")

    @property
    def is_live(self) -> bool:
        return self._stream is not None and is_live(self._stream)

    def batches(self) -> Iterator[Batch]:
        self.packets, self.latest, heard = 0, 0, 0.0
        self.skipped.clear()
        for packets in self.arrivals():
            if len(packets):
                self.packets += int(packets["copies"].clip(1).sum())
                self.latest, heard = int(packets["time"][-1]), time.monotonic()
                yield Batch(packets)
            elif self.latest and self.is_live and (silence := time.monotonic() - heard - _DELIVERY_SECONDS) > 0:
                yield Batch(packets, self.latest + int(min(silence, self.longest_silence) * SECOND))
        if not self.packets and (self._stream or self.files):
            reasons = "".join(f"; {reason} ({frames:,})" for reason, frames in self.skipped.most_common())
            remedy = "Capture on a wired interface, or with `-i any`"
            remedy = "Its 39 columns know no IPv6: use device rows" if "IPv6" in self.skipped else remedy
            raise InputError(f"{self.title}: has no packet that can be used{reasons}. {remedy}.")

    def arrivals(self) -> Iterator[np.ndarray]:
        return self._of_stream(self._stream) if self._stream else self._of_files()

    def _of_stream(self, stream: IO[bytes]) -> Iterator[np.ndarray]:
        chunks, first = stream_chunks(stream), b""
        while not _is_telling(first) and (chunk := next(chunks, None)) is not None:
            first += chunk
        return self._records(chain([first], chunks), _checked_kind(first, self.title), self.title)

    def _of_files(self) -> Iterator[np.ndarray]:
        kinds = {file: _checked_kind(first_bytes(file), str(file)) for file in self.files}
        ordered = sorted(self.files, key=lambda file: first_time(file, kinds[file])) if len(kinds) > 1 else self.files

        def series(kind: str) -> Iterator[np.ndarray]:
            for file in ordered:
                yield from self._records(file_chunks(file), kind, str(file)) if kinds[file] == kind else ()

        return chain(series(PACKETS), merged(series(CONNECTIONS), series(QUERIES)))

    def _records(self, chunks: Iterator[bytes], kind: str, title: str) -> Iterator[np.ndarray]:
        if kind != PACKETS:
            self.has_logs, is_live = True, self.is_live
            return records_of(read_lines(chunks, title, self.skipped), title, lambda: is_live, self.ordinary_only)
        decoder = Decoder(self.skipped)
        return (decoder.decode(*run) for run in read_frames(chunks, title, self.skipped))


def first_bytes(file: Path) -> bytes:
    return next(file_chunks(file, _FIRST_BYTES), b"")


def kind_of(file: Path) -> str:
    """By its first bytes, whatever its name. Empty if it is no capture and no log that is read."""
    return _kind(first_bytes(file))


def is_labelled_log(file: Path) -> bool:
    return has_labels(first_bytes(file))


def captures_in(path: Path) -> list[Path]:
    """The file if it is one, or those in the folder and below it."""
    return list(filter(kind_of, files_in(path) if path.is_dir() else [path] * path.is_file()))


def _files_of(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if path.is_dir() and not (found := captures_in(path)):
        raise InputError(f"{path}: holds no capture. {_REMEDY}.")
    return found if path.is_dir() else [path]


def _kind(first: bytes) -> str:
    return PACKETS if is_capture(first) else log_kind(first).replace("other", "")


def _is_telling(first: bytes) -> bool:
    """Whether enough of a stream has come to tell its kind."""
    is_waiting = first.startswith((b"#", b"{")) and b"\n" not in first[max(first.find(b"#fields"), 0) :]
    is_waiting |= first.startswith(b"#separator"[: len(first)]) and b"#fields" not in first
    return len(first) >= _FIRST_BYTES or (len(first) >= 4 and not is_waiting)


def _checked_kind(first: bytes, title: str) -> str:
    if kind := _kind(first):
        return kind
    fault = (
        "is another log than conn.log or dns.log" if log_kind(first) else "is not a capture" if first else "is empty"
    )
    raise InputError(f"{title}: {fault}. {'Unpack it first, as with zcat' if is_packed(first) else _REMEDY}.")


def first_time(file: Path, kind: str) -> int:
    """A fault in the file is raised when its turn comes."""
    with suppress(InputError):
        chunks = file_chunks(file, _FIRST_BYTES)
        if kind == PACKETS:
            return next((int(run["time"][0]) for _, run in read_frames(chunks, "", Counter()) if len(run)), 0)
        return next((int(lines["ts"][0] * SECOND) for lines in read_lines(chunks, "", Counter()) if lines), 0)
    return 0
