"""Each finished exchange, and what the coordinator made of it, kept on disk until the run ends.

A resumed run starts from the top, takes the totals from here while it asks the questions that it asked before, and
turns to the sites where they end. The coordinator's own results are kept too: worked out again, on a GPU or another
processor, they would differ in their last bits, and so would every later question.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from fedsharc.core.atomic import write_atomically
from fedsharc.core.records import Arrays, Kind, Record
from fedsharc.core.version import __version__
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.question import Disclosure, Question, SiteInfo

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
    greetings: tuple[SiteInfo, ...] = ()  # the first exchange's replies

    def answers(self, question: Question | None, fingerprint: str) -> bool:
        """A fingerprint covers a question's fields, but not what its reply holds."""
        if question is None or fingerprint != self.question:
            return fingerprint == self.question
        shapes = {name: expected.shape for name, expected in question.reply.items()}
        found = self.replies if isinstance(question, Disclosure) else (self.totals,)
        is_whole = len(self.replies) == len(self.answered) * isinstance(question, Disclosure)
        return is_whole and all({name: array.shape for name, array in each.items()} == shapes for each in found)


class Checkpoint:
    """A *step* is a run of exchanges whose totals must come from the same sites: a stage, or a round."""

    def __init__(self, folder: Path, run: str, is_paid_for: bool = False) -> None:
        """Totals that were paid for in privacy are flushed to the disk."""
        self.folder, self.run, self._is_paid_for = folder, run, is_paid_for
        self.is_resumed = any(folder.glob("*.exchange"))
        self.position, self._results = 0, Counter[str]()
        self._unsaved: dict[Path, Record] = {}
        self._pledges: dict[str, list[str]] = {}
        with suppress(FileNotFoundError):
            self._pledges = json.loads((folder / _PLEDGE).read_bytes())
        self._has_later = self.is_resumed  # exchanges from an earlier attempt may lie beyond the position

    def peek(self, question: Question | None, fingerprint: str) -> Exchange | None:
        """The next exchange, if it is finished and is of that very question."""
        exchange = _read(self._file(self.position), Exchange)
        return exchange if exchange and exchange.answers(question, fingerprint) else None

    def advance(self) -> None:
        self.save_results()
        self.position, self._results = self.position + 1, Counter()

    def unused(self) -> list[tuple[str, ...]]:
        """Who answered each stored exchange from the position on. The next `append` replaces them all."""
        files = self._files_from(self.position, "exchange") if self._has_later else []
        return [exchange.answered if (exchange := _read(file, Exchange)) else () for file in files]

    def open_step(self) -> None:
        write_atomically(self.folder / _STEP, str(self.position).encode(), flush_to_disk=False)

    def append(self, exchange: Exchange) -> None:
        if self._has_later:
            self._drop_from(self.position)
        self._write(self._file(self.position), exchange)
        self._has_later = False
        self.advance()

    def recall(self, kind: type[Kind]) -> Kind | None:
        """The result of that kind that the run had at this point before."""
        if found := _read(self._result_file(kind), kind):
            self._results[kind.__name__] += 1
        return found

    def remember(self, result: Record) -> None:
        self._unsaved[self._result_file(type(result))] = result
        self._results[type(result).__name__] += 1

    def save_results(self) -> None:
        """Once they have led to a question. A resume that stops before that must not spoil the next one."""
        for file, result in self._unsaved.items():
            self._write(file, result)
        self._unsaved = {}

    def pledge(self, names: Collection[str], answered: Sequence[str]) -> None:
        """Before a total is unmasked: whose replies are in it, under each name that it has."""
        self._pledges |= {name: list(answered) for name in names}
        write_atomically(self.folder / _PLEDGE, json.dumps(self._pledges).encode())

    def pledged(self, names: Collection[str]) -> list[str]:
        return next(filter(None, map(self._pledges.get, names)), [])

    def take_back_step_unless_all_in(self, sites: Collection[str]) -> None:
        """An unfinished step starts again if one of its sites is gone."""
        with suppress(FileNotFoundError, ValueError):
            start = int((self.folder / _STEP).read_bytes())
            if (first := _read(self._file(start), Exchange)) and not set(first.cohort) <= set(sites):
                self._drop_from(start)

    def _drop_from(self, index: int) -> None:
        # The last first, so that a stop in between leaves no gap.
        for file in sorted(self._files_from(index, "exchange") + self._files_from(index + 1, "result"), reverse=True):
            file.unlink()

    def _files_from(self, index: int, suffix: str) -> list[Path]:
        return sorted(file for file in self.folder.glob(f"[0-9]*.{suffix}") if int(file.name[:6]) >= index)

    def _file(self, index: int) -> Path:
        return self.folder / f"{index:06}.exchange"

    def _result_file(self, kind: type[Record]) -> Path:
        # Another version may mean something else by it, and works it out anew.
        return self.folder / f"{self.position:06}-{kind.__name__}-{self._results[kind.__name__]}-{__version__}.result"

    def _write(self, file: Path, record: Record) -> None:
        # The digest tells a file that a power cut damaged, which is cheaper than waiting for the disk each time.
        packed = Envelope.of(record).to_bytes()
        write_atomically(file, hashlib.sha256(packed).digest() + packed, self._is_paid_for)


def _read(file: Path, kind: type[Kind]) -> Kind | None:
    with suppress(FileNotFoundError):
        stored = file.read_bytes()
        if hashlib.sha256(packed := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return Envelope.from_bytes(packed).open(kind)
    return None
