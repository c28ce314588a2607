"""The one way to ask the sites, and the one place where their replies are added."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from fedsharc.server.reuse import TotalsCache
from fedsharc.shared import sums
from fedsharc.shared.errors import InputError, RunError
from fedsharc.shared.messages import Disclosure, Greeting, Question
from fedsharc.shared.progress import Progress
from fedsharc.shared.records import Arrays
from fedsharc.shared.version import __version__


@dataclass(frozen=True)
class Parcel:
    """A message's contents, or why there are none."""

    header: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    error: str | None = None

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


class Link(Protocol):
    """Carries messages to the sites' nodes."""

    def nodes(self) -> Sequence[int]: ...

    def exchange(self, message_type: str, parcel: Parcel, nodes: Sequence[int]) -> Iterator[tuple[int, Parcel]]:
        """Send the parcel to each node, and yield each node's reply as it comes."""


class Federation:
    def __init__(self, link: Link, progress: Progress, cache: TotalsCache | None = None) -> None:
        self._link, self._progress, self._cache = link, progress, cache
        self._names: dict[int, str] = {}
        self.exchanges = 0
        self.seconds: dict[str, float] = {}
        self.bytes_sent, self.bytes_received = Counter[int](), Counter[int]()  # by each node
        self.notices: list[str] = []

    @property
    def sites(self) -> list[str]:
        return sorted(self._names.values())

    @contextmanager
    def stage(self, name: str, exchanges: int) -> Iterator[None]:
        """Time a stage and show its progress."""
        started = time.perf_counter()
        self._progress.begin(name, exchanges)
        yield
        self._progress.end()
        self.seconds[name] = time.perf_counter() - started

    def notice(self, text: str) -> None:
        """Something that the user should know, for the closing table and the report."""
        if text not in self.notices:
            self.notices.append(text)

    def greet(self) -> list[Greeting]:
        """Learn the sites' names, and check that they agree on version, columns and classes."""
        greetings = []
        for node, parcel in self._exchange(Greeting.message_type, Parcel(), self._link.nodes()):
            if parcel.error:
                raise RunError(f"A site could not open its rows: {parcel.error}")
            greetings.append(Greeting(**parcel.header))
            self._names[node] = greetings[-1].site
        greetings.sort(key=lambda greeting: greeting.site)
        _check_agreement(greetings)
        return greetings

    def total(self, question: Question, quorum: float = 1.0, sites: Collection[str] | None = None) -> Arrays:
        """The sum of the replies of `sites`, or of all. Faulty ones are left out while `quorum`, a share, are sound."""
        reply, cache = question.reply, self._cache if question.reusable else None
        if cache and (totals := cache.load(question)):
            self._count_as_asked(question, totals)
            return sums.decode(reply, totals)
        totals = sums.zeros(reply, np.int64)
        for _, encoded in self._sound_replies(question, quorum, sites):
            sums.add(reply, totals, encoded)
        if cache:
            cache.store(question, totals)
        return sums.decode(reply, totals)

    def each(
        self, question: Disclosure, quorum: float = 1.0, sites: Collection[str] | None = None
    ) -> dict[str, Arrays]:
        """Each site's own reply, in name order."""
        replies = dict(self._sound_replies(question, quorum, sites))
        return {name: sums.decode(question.reply, replies[name]) for name in sorted(replies)}

    def _count_as_asked(self, question: Question, totals: Arrays) -> None:
        """A reused total still counts, so that a run's cost does not depend on the runs before it."""
        self.exchanges += 1
        self.bytes_received.update(dict.fromkeys(self._names, Parcel(*question.pack()).bytes))
        self.bytes_sent.update(dict.fromkeys(self._names, Parcel(arrays=totals).bytes))
        self._progress.advance(1)

    def _sound_replies(
        self, question: Question, quorum: float, sites: Collection[str] | None
    ) -> Iterator[tuple[str, Arrays]]:
        nodes, faults = [node for node, name in self._names.items() if sites is None or name in sites], {}
        for node, parcel in self._exchange(question.message_type, Parcel(*question.pack()), nodes):
            try:
                if parcel.error:
                    raise RunError(parcel.error)
                sums.check(question.reply, parcel.arrays)
            except RunError as fault:
                faults[self._names[node]] = str(fault)
            else:
                yield self._names[node], parcel.arrays
        if len(nodes) - len(faults) < quorum * len(nodes):
            name = min(faults)
            raise RunError(
                f"{len(faults)} of {len(nodes)} sites could not answer {question.message_type}. {name}: {faults[name]}."
            )
        for name in sorted(faults):
            self.notice(f"{name} was left out of at least one round: {faults[name]}.")

    def _exchange(self, message_type: str, parcel: Parcel, nodes: Sequence[int]) -> Iterator[tuple[int, Parcel]]:
        self.exchanges += 1
        for node, reply in self._link.exchange(message_type, parcel, nodes):
            self.bytes_received[node] += parcel.bytes
            self.bytes_sent[node] += reply.bytes
            self._progress.advance(1 / len(nodes))
            yield node, reply


def _check_agreement(greetings: Sequence[Greeting]) -> None:
    first = greetings[0]
    for greeting in greetings:
        if greeting.version != __version__:
            raise InputError(f"{greeting.site}: runs fedsharc {greeting.version}. Install {__version__} there.")
        if greeting.layout != first.layout:
            raise InputError(
                f"{greeting.site}: reads its rows as {greeting.layout.name}, and not as {first.site} does "
                f"({first.layout.name}). Give all sites rows of one layout."
            )
        for aspect in ("columns", "classes"):
            if getattr(greeting, aspect) != getattr(first, aspect):
                raise InputError(
                    f"{greeting.site}: has the {aspect} {getattr(greeting, aspect)}, but {first.site} has "
                    f"{getattr(first, aspect)}. Give all sites rows of one layout and the same task."
                )
