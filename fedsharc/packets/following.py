"""A folder into which tcpdump, dumpcap or Zeek keeps writing, read as it grows.

Rotation renames, packs and overwrites files. So a file is known by its first record, and not by its name.
"""

import json
import logging
import math
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, writing
from fedsharc.packets.capture import PACKETS, Capture, first_bytes, first_time, kind_of
from fedsharc.packets.readers.frames import read_frames
from fedsharc.packets.readers.headers import Decoder
from fedsharc.packets.readers.streams import file_chunks, is_packed
from fedsharc.packets.readers.zeek_logs import Lines, read_lines
from fedsharc.packets.readers.zeek_records import records_of
from fedsharc.packets.records import SECOND

_READ = 2**18
_POLL_SECONDS, _SCAN_SECONDS, _SAVE_SECONDS = 0.2, 1, 5
_SETTLED_SECONDS = 2  # for which a packed file must have stayed the same
_QUIET_SECONDS = 60  # after which a file is closed. If it grows later, it is opened again
_MOST_OPEN, _REMEMBERED = 16, 10_000
_log = logging.getLogger(__name__)


class FollowedFolder(Capture):
    # A file may come whole, minutes late, and the clock must not have run ahead of it.
    longest_silence = 4.0

    def __init__(self, folder: Path, home_nets: Sequence[str] = (), position_file: Path | None = None) -> None:
        if not folder.is_dir():
            raise InputError(f"--follow: {folder} is no folder. Name the one that the captures or logs are written to.")
        super().__init__([], home_nets)
        self.title, self._folder, self._position_file, self._is_stopped = str(folder), folder, position_file, False
        self._read: dict[str, int] = {}  # a file's identity -> its unpacked bytes that have been read
        if position_file and position_file.exists():
            try:
                self._read = {
                    name: int(count) for name, count in json.loads(position_file.read_bytes())["read"].items()
                }
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{position_file}: is damaged. Delete it, and all files are read again.") from error
        self._seen: dict[Path, tuple[int, ...]] = {}
        self._queued: dict[str, tuple[int, str, Path]] = {}
        self._open: dict[str, _Tail] = {}
        self._vanished, self._unreadable = dict[str, Path](), set[Path]()
        self._is_caught_up = False

    @property
    def is_live(self) -> bool:
        return True

    def stop(self, *_: object) -> None:
        self._is_stopped = True

    def arrivals(self) -> Iterator[np.ndarray]:
        yield from records_of(self._pieces(), self.title, lambda: self._is_caught_up, False)
        self._save(self._read)

    def _pieces(self) -> Iterator[np.ndarray | Lines | None]:
        scanned, saved, earlier = -math.inf, time.monotonic(), dict(self._read)
        while not self._is_stopped:
            if time.monotonic() - scanned > _SCAN_SECONDS:
                scanned = time.monotonic()
                self._scan()
            if time.monotonic() - saved > _SAVE_SECONDS:
                # Not the latest position, since what was read last may not have been judged yet.
                self._save(earlier)
                saved, earlier = time.monotonic(), dict(self._read)
            pieces = self._read_earliest()
            self._is_caught_up = pieces is None
            yield from pieces or [None]
            if self._is_caught_up:
                time.sleep(_POLL_SECONDS)

    def _scan(self) -> None:
        seen, files = {}, []
        with self._reading(self._folder):  # Zeek's `current` is a link that comes and goes
            files = list(self._folder.iterdir())
        for file in files:
            with self._reading(file):
                if (state := self._look_at(file)) is not None:
                    seen[file] = state
        for file in (file for identity, file in self._vanished.items() if identity not in self._queued):
            self._skip("lost file", f"{file}: was overwritten or deleted before it was read. Keep more files there.")
        self._seen, self._vanished = seen, {}
        self._unreadable &= {self._folder, *files}

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """What cannot be read is named once, and tried again at each scan."""
        try:
            yield
        except (OSError, InputError) as error:
            cause = error.__cause__ or error
            if not (isinstance(cause, FileNotFoundError) or path in self._unreadable):
                self._unreadable.add(path)
                self._skip("unreadable file", f"{path}: cannot be read ({cause}). It is tried again until it can.")

    def _skip(self, kind: str, warning: str) -> None:
        self.skipped[kind] += 1
        _log.warning("%s", warning)

    def _look_at(self, file: Path) -> tuple[int, ...] | None:
        """Queues it if it has something new. Returns what it was like, unless it must be looked at again."""
        status = file.stat()
        state = status.st_ino, status.st_size, status.st_mtime_ns
        if self._seen.get(file) == state or file.name.startswith(".") or not file.is_file():
            return state
        first, kind, identity = _identify(file)
        if not first:
            return state
        size, packed = status.st_size, is_packed(_head(file))
        if identity in self._open and (packed or self._open[identity].inode != status.st_ino):
            self._open[identity].is_replaced = True
            return None
        if identity in self._read and packed:
            # Kept with the positions, or each start would unpack the whole archive to learn that nothing is new.
            if (unpacked := f"{identity} unpacked from {size}") not in self._read:
                self._read[unpacked] = sum(map(len, file_chunks(file)))
            size = self._read[unpacked]
        elif packed and abs(time.time() - status.st_mtime) < _SETTLED_SECONDS:
            return None
        if identity not in self._open and size > self._read.get(identity, 0):
            self._queued[identity] = first, kind, file
        return state

    def _read_earliest(self) -> list[Any] | None:
        """A chunk of the file that is furthest behind. None if no file has more."""
        behind = {identity: tail.time for identity, tail in self._open.items()}
        behind |= {identity: first for identity, (first, _, _) in self._queued.items()}
        for identity in sorted(behind, key=behind.__getitem__):
            file = queued[2] if (queued := self._queued.pop(identity, None)) else self._open[identity].path
            try:
                if queued and not (file.exists() and _identify(file)[2] == identity):
                    self._vanished[identity] = file
                    self._seen.clear()  # if it was renamed, the next scan finds it
                    continue
                if queued:
                    self._open[identity] = _Tail(*queued, self._read.get(identity, 0), self.skipped)
                tail = self._open[identity]
                if (pieces := tail.read()) is not None:
                    self._read[identity] = max(tail.offset, self._read.pop(identity, 0))
                    return pieces
                if tail.is_over or len(self._open) > _MOST_OPEN:
                    self._close(identity)
            except (InputError, OSError) as error:
                self._close(identity)
                if getattr(error.__cause__ or error, "errno", None):
                    self._seen.pop(file, None)
                    with self._reading(file):
                        raise
                else:
                    self._skip("damaged file", f"{error} The rest of that file is passed over.")
                    self._read[identity] = 2**62
        return None

    def _close(self, identity: str) -> None:
        if tail := self._open.pop(identity, None):
            self._seen = {file: state for file, state in self._seen.items() if state[0] != tail.inode}
            tail.close()

    def _save(self, read: dict[str, int]) -> None:
        self._read = dict(list(self._read.items())[-_REMEMBERED - 2 * len(self._seen) :])
        if self._position_file:
            with writing(self._position_file, "Choose another --alerts."):
                write_atomically(self._position_file, json.dumps({"format": 1, "read": read}).encode(), False)


def _identify(file: Path) -> tuple[int, str, str]:
    """Its first time, which is 0 if it has no record, its kind, and its identity."""
    first = first_time(file, kind) if (kind := kind_of(file)) else 0
    return first, kind, f"{kind} {first} {zlib.crc32(first_bytes(file)[:40]):08x}"


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(8)


class _Tail:
    """One open file. What was read before `skip` is parsed again, for its headers, and dropped."""

    def __init__(self, first: int, kind: str, file: Path, skip: int, skipped: Counter[str]) -> None:
        self.time, self.offset, self.is_replaced, self._skip, self._grew = first, 0, False, skip, time.monotonic()
        self.path, self._file = file, file.open("rb", buffering=0)
        self.inode, self._head = os.fstat(self._file.fileno()).st_ino, os.pread(self._file.fileno(), 4096, 0)
        self._unpacked = file_chunks(file, _READ) if is_packed(self._head) else None
        self._waiting, self._rest = list[bytes](), b""
        self._fault: InputError | None = None
        chunks = iter(lambda: self._waiting.pop() if self._waiting else b"", None)
        self._parsed: Iterator[Any] = read_lines(chunks, str(file), skipped)
        if kind == PACKETS:
            decoder = Decoder(skipped)
            self._parsed = (decoder.decode(*run) for run in read_frames(chunks, str(file), skipped))

    @property
    def is_over(self) -> bool:
        """Once all of it has been read."""
        is_quiet = time.monotonic() - self._grew > _QUIET_SECONDS
        return bool(self._unpacked) or self.is_replaced or is_quiet

    def read(self) -> list[Any] | None:
        if self._fault:
            raise self._fault
        if not (chunk := self._next_chunk()):
            return None
        self._waiting.append(chunk)
        self.offset, self._grew = self.offset + len(chunk), time.monotonic()
        # A chunk may give several pieces. The parser has used it up once it takes the empty one that follows.
        self._waiting.insert(0, b"")
        pieces = []
        try:
            while self._waiting:
                pieces.append(next(self._parsed))
        except InputError as error:
            self._fault = error  # for the next read, so that what came before it is not lost
        pieces = [piece for piece in pieces if piece is not None and len(piece)]
        for piece in pieces:
            self.time = int(piece["ts"].max() * SECOND if isinstance(piece, dict) else piece["time"][-1])
        return pieces if self.offset > self._skip else []

    def _next_chunk(self) -> bytes:
        size = min(_READ, self._skip - self.offset) if self.offset < self._skip else _READ
        if self._unpacked:
            data = self._rest or next(self._unpacked, b"")
            self._rest = data[size:]
            return data[:size]
        self.is_replaced |= (is_overwritten := os.pread(self._file.fileno(), len(self._head), 0) != self._head)
        return b"" if is_overwritten else os.pread(self._file.fileno(), size, self.offset)

    def close(self) -> None:
        self._file.close()
