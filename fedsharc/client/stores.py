"""Where a site keeps what it must remember between messages."""

from typing import Protocol

from fedsharc.core.records import Arrays, Kind, Record
from fedsharc.shared.envelope import Envelope


class Store(Protocol):
    """A dict is one."""

    def get(self, slot: str, /) -> Arrays | None: ...

    def __setitem__(self, slot: str, arrays: Arrays, /) -> None: ...


def load(store: Store, slot: str, kind: type[Kind]) -> Kind | None:
    if (arrays := store.get(slot)) is None:
        return None
    return Envelope.from_arrays(arrays).open(kind)


def save(store: Store, slot: str, record: Record) -> None:
    store[slot] = Envelope.of(record).to_arrays()
