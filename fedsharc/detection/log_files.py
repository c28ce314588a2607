"""The file of alerts, and those that a sensor keeps beside it."""

import json
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Protocol

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, writing

Event = dict[str, Any]
Untold = Mapping[Hashable, Callable[[], Event]]  # under keys that change when the events do

_REMEDY = "Choose another --alerts."
_SAVED_EVERY = 1.0  # seconds


class Log(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def flush(self) -> object: ...


def write_event(log: Log, event: Event) -> None:
    log.write(json.dumps(event, allow_nan=False).encode() + b"\n")
    log.flush()


def beside(log_file: Path, kind: str) -> Path:
    return log_file.with_name(f"{log_file.name}.{kind}")


class RotatedLog:
    """It is opened anew for each line, so it can be moved away at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, data: bytes, /) -> None:
        with writing(self._path, _REMEDY), self._path.open("ab") as file:
            file.write(data)

    def flush(self) -> None:
        pass


@contextmanager
def open_log(path: Path) -> Iterator[RotatedLog | IO[bytes]]:
    with writing(path, _REMEDY):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            if not path.is_file():  # a pipe's reader would take each closing for the end
                yield file
                return
    (log := RotatedLog(path)).write(b"\n" * _is_cut(path))
    yield log


def _is_cut(path: Path) -> bool:
    """Whether its last line is unfinished, as after a power cut."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read() not in (b"", b"\n")


class OpenEvents:
    """The lines that a sensor would write if it were stopped now. After a kill, the next start writes them."""

    def __init__(self, file: Path, untold: Callable[[], Untold]) -> None:
        self._file, self._untold, self._due = file, untold, 0.0
        self._saved: dict[Hashable, Event] = {}

    def recover(self, log: Log) -> int:
        """Returns how many there were."""
        try:
            events = json.loads(self._file.read_bytes())["events"] if self._file.exists() else []
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{self._file}: is damaged. Delete it; only the incidents that were open are lost."
            ) from error
        for event in events:
            write_event(log, event | {"fedsharc": event["fedsharc"] | {"interrupted": True}})
        self.clear()
        return len(events)

    def save_if_due(self) -> None:
        if (started := time.monotonic()) < self._due or (untold := self._untold()).keys() == self._saved.keys():
            return
        self._saved = {key: self._saved.get(key) or describe() for key, describe in untold.items()}
        with writing(self._file, _REMEDY):
            write_atomically(self._file, json.dumps({"format": 1, "events": list(self._saved.values())}).encode())
        # Amid very many incidents, this must not take the time that the packets need.
        self._due = time.monotonic() + max(_SAVED_EVERY, 10 * (time.monotonic() - started))

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)
