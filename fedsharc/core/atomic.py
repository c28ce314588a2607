"""Writing files so that a reader finds them whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote

import safetensors.numpy

from fedsharc.core.records import Arrays


@contextmanager
def replacing(path: Path, mode: int = 0o600, flush_to_disk: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well. Unless flushed, a power cut may damage it."""
    partial = path.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            if flush_to_disk:
                os.fsync(file)
        partial.replace(path)
        if flush_to_disk:
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes, flush_to_disk: bool = True, mode: int = 0o600) -> None:
    with replacing(path, mode, flush_to_disk) as file:
        file.write(contents)


@dataclass(frozen=True)
class FolderStore:
    """Named arrays in slots, one file each. It outlives the process."""

    folder: Path
    flush_to_disk: bool = True

    def get(self, slot: str) -> Arrays | None:
        return safetensors.numpy.load(file.read_bytes()) if (file := self._file(slot)).exists() else None

    def __setitem__(self, slot: str, arrays: Arrays) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._file(slot), safetensors.numpy.save(arrays), self.flush_to_disk)

    def _file(self, slot: str) -> Path:
        # A slot's name may come from the coordinator, and must not lead out of the folder.
        return self.folder / f"{quote(slot, safe='')}.safetensors"
