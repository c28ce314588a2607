"""Each finished exchange, kept on disk until the run ends.

The coordinator's work is a function of the totals. So a resumed run starts from the top, takes the totals from
here while it asks the questions that it asked before, and turns to the sites where they end.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from fedsharc.shared.atomic import write_atomically
from fedsharc.shared.messages import Greeting
from fedsharc.shared.parcels import Parcel
from fedsharc.shared.records import Arrays, Record

_STEP, _PLEDGE = "step", "pledge"
_DIGEST_BYTES = 32


class Exchange(Record):
    question: str = ""  # its fingerprint
    cohort: tuple[str, ...] = ()
    seconds: float = 0.0
    round_trips: int = 1  # more where it was masked
    answered: tuple[str, ...]
    faults: dict[str, str] = Field(default_factory=dict)  # site -> why it was left out
    abstained: tuple[str, ...] = ()  # by their policy
    question_bytes: int = 0
    reply_bytes: int = 0
    totals: Arrays = Field(default_factory=dict)
    replies: tuple[Arrays, ...] = ()  # of a disclosure, in the order of `answered`
    greetings: tuple[Greeting, ...] = ()


class Checkpoint:
    """A *step* is a run of exchanges whose totals must come from the same sites: a stage, or a round."""

    def __init__(self, folder: Path, run: str, warn: Callable[[str], None], is_paid_for: bool = False) -> None:
        """Totals that were paid for in privacy cannot be asked for again, so they are flushed and never dropped."""
        self.folder, self.run, self._warn, self._is_paid_for = folder, run, warn, is_paid_for
        self._next = 0

    def replay(self, question: str) -> Exchange | None:
        """The next exchange, if it is finished and is of that question."""
        exchange = self._load(self._next)
        if exchange and (exchange.question == question or self._is_paid_for):
            self._next += 1
            return exchange
        if exchange:
            self._warn(
                f"Exchange {self._next + 1} is no longer the question that it was, as on another processor or with "
                "other libraries. The run goes on from there."
            )
        self._drop_from(self._next)
        return None

    def open_step(self) -> None:
        write_atomically(self.folder / _STEP, str(self._next).encode(), flush_to_disk=False)

    def append(self, exchange: Exchange) -> None:
        # The digest tells a file that a power cut damaged, which is cheaper than waiting for the disk each time.
        packed = Parcel.of(exchange).to_bytes()
        write_atomically(self._file(self._next), hashlib.sha256(packed).digest() + packed, self._is_paid_for)
        self._next += 1

    def pledge(self, question: str, answered: Sequence[str]) -> None:
        """Before a total is unmasked: whose replies are in it."""
        write_atomically(self.folder / _PLEDGE, json.dumps({question: answered}).encode())

    def pledged(self, question: str) -> list[str]:
        with suppress(FileNotFoundError, ValueError):
            return json.loads((self.folder / _PLEDGE).read_bytes()).get(question, [])
        return []

    def take_back_step_unless_all_in(self, sites: Collection[str]) -> None:
        """An unfinished step starts again if one of its sites is gone."""
        with suppress(FileNotFoundError, ValueError):
            start = int((self.folder / _STEP).read_bytes())
            if (first := self._load(start)) and not set(first.cohort) <= set(sites):
                self._drop_from(start)

    def _load(self, index: int) -> Exchange | None:
        with suppress(FileNotFoundError):
            stored = self._file(index).read_bytes()
            if hashlib.sha256(packed := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                parcel = Parcel.from_bytes(packed)
                return Exchange.unpack(parcel.header, parcel.arrays)
        return None

    def _drop_from(self, index: int) -> None:
        if self._file(index).exists():
            # The last first, so that a stop in between leaves no gap.
            for file in sorted(self.folder.glob("*.exchange"), reverse=True):
                if int(file.stem) >= index:
                    file.unlink()

    def _file(self, index: int) -> Path:
        return self.folder / f"{index:06}.exchange"
