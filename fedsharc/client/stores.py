"""Where a site keeps what it must remember between messages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import safetensors.numpy

from fedsharc.core.atomic import write_atomically
from fedsharc.core.records import Arrays, Kind, Record
from fedsharc.shared.envelope import Envelope


class Store(Protocol):
    """A dict is one."""

    def get(self, slot: str, /) -> Arrays | None: ...

    def __setitem__(self, slot: str, arrays: Arrays, /) -> None: ...


@dataclass(frozen=True)
class FolderStore:
    """One that outlives the process."""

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


def load(store: Store, slot: str, kind: type[Kind]) -> Kind | None:
    if (arrays := store.get(slot)) is None:
        return None
    return Envelope.from_arrays(arrays).open(kind)


def save(store: Store, slot: str, record: Record) -> None:
    store[slot] = Envelope.of(record).to_arrays()
