"""The bytes of a file, unpacked, or of a live stream, with its silences."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import select
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError

_READ = 2**20
_SILENCE = 0.25  # seconds
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}


def is_packed(first_bytes: bytes) -> bool:
    return first_bytes.startswith(tuple(_UNPACKERS))


def file_chunks(path: Path, size: int = _READ) -> Iterator[bytes]:
    """Of an archive that was cut short, what it holds."""
    gathered = bytearray()
    try:
        with path.open("rb") as file, suppress(EOFError):
            first = file.peek(8)
            stream = next((unpack(file) for start, unpack in _UNPACKERS.items() if first.startswith(start)), file)
            # `read` would lose what it has gathered when it meets the cut.
            while more := stream.read1(size):
                gathered += more
                if len(gathered) >= size:
                    yield bytes(gathered)
                    gathered.clear()
    except (OSError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path, or copy it again.") from error
    if gathered:
        yield bytes(gathered)


def stream_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """As they arrive. An empty one says that a pipe has been silent for a moment."""
    read, is_pipe = partial(cast(io.BufferedReader, stream).read1, _READ), is_live(stream)

    def is_ready(seconds: float) -> bool:
        return not is_pipe or bool(select.select([stream], [], [], seconds)[0])

    while True:
        if not is_ready(_SILENCE):
            yield b""
            continue
        parts = [read()]
        # A pipe holds little, and each chunk has a fixed cost.
        while is_pipe and parts[-1] and len(parts) < 16 and is_ready(0.001):
            parts.append(read())
        if parts[0]:
            yield b"".join(parts)
        if not parts[-1]:
            return


def is_live(stream: IO[bytes]) -> bool:
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except io.UnsupportedOperation:
        return False
