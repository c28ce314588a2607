"""The one way to ask the sites, and the one place where their replies are added."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedsharc.core import rings, sums
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import RunError
from fedsharc.core.progress import OnRound, Progress
from fedsharc.core.records import Arrays, Kind, Record, fingerprint_of
from fedsharc.server.federation.checkpoint import Checkpoint, Exchange
from fedsharc.server.federation.cohort import Cohort, RealSites
from fedsharc.server.federation.dispatcher import Query, Transport
from fedsharc.server.federation.history import ExchangeHistory
from fedsharc.server.federation.secure_sums import Collected, SecureSums
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.held_arrays import SentArrays
from fedsharc.shared.messages.question import OPTIONAL, Disclosure, Inquiry, Question, SiteInfo
from fedsharc.shared.results import RoundScores

CatchUp = Callable[[], Question]
HEADROOM = 2  # a site's secret sample may be drawn anew, and its classes weigh differently


class _Array(Record):
    values: np.ndarray


class Federation:
    def __init__(
        self,
        transport: Transport,
        progress: Progress,
        cache: FolderStore | None = None,
        checkpoint: Checkpoint | None = None,
        real: RealSites | None = None,
        masking: bool = False,
    ) -> None:
        self._progress, self._cache, self.checkpoint, self.real = progress, cache, checkpoint, real
        self.on_round: OnRound | None = None
        self._cohort, self._usual, self._stage_is_new = Cohort(transport, progress, real), list[SiteInfo](), True
        self.history, self._asked = ExchangeHistory(), Counter[str]()
        self._masked, self._has_asked = SecureSums(self._cohort, checkpoint) if masking else None, False
        self._sent, self._counted, self._rows = SentArrays(), set[str](), 0
        # Asking a finished question again, of fewer sites, would unmask the others or cost more privacy.
        self._takes_back = not (masking or (real and real.settings.is_private))
        if real and checkpoint and self._takes_back:
            checkpoint.take_back_step_unless_all_in(real.wanted())

    @property
    def sites(self) -> tuple[str, ...]:
        return self._cohort.names

    @property
    def is_masked(self) -> bool:
        return self._masked is not None

    @contextmanager
    def stage(self, name: str, exchanges: int) -> Iterator[None]:
        """Time a stage and show its progress."""
        self._stage_is_new, self._cohort.stage = True, name
        self._progress.begin(name, exchanges)
        with self.history.stage(name):
            yield
        self._progress.end()

    def notice(self, text: str) -> None:
        """Something that the user should know, for the closing table and the report."""
        self.history.notice(text)

    def report_round(self, scores: RoundScores) -> RoundScores:
        """Adds what the run has cost so far, and tells whoever watches."""
        scores = scores.replace(**self.history.cost())
        if self.on_round:
            self.on_round({"stage": self.history.current_stage, **scores.model_dump()})
        return scores

    def take_enrolled(self) -> None:
        self._cohort.take_enrolled()

    def bound_rows(self, rows: int) -> None:
        """Those for training at the sites of the last exchange. While no other site joins, replies can be narrow."""
        self._counted, self._rows = set(self.history.last.answered), HEADROOM * rows

    def greet(self) -> list[SiteInfo]:
        def ask(_: Envelope) -> Exchange:
            infos = self._cohort.greet()
            self._progress.advance(1)
            return Exchange(answered=self.sites, greetings=tuple(infos))

        self._usual = list(self._exchange(None, ask).greetings)
        return self._usual

    def total(
        self,
        question: Question,
        quorum: float = 1.0,
        sites: Collection[str] | None = None,
        catch_up: CatchUp | None = None,
    ) -> Arrays:
        """The sum of the replies of `sites`, or of all. Faulty ones are left out while `quorum`, a share, are sound.

        `catch_up` gives the same question with all that earlier ones brought, for a site that lacks it.
        """
        # An answer depends only on the rows and the question, so a study keeps one cache for each set of sites.
        cache = self._cache if question.reusable else None
        slot = f"{question.message_type}-{question.fingerprint()[:24]}" if cache else ""

        expected = question.reply

        def ask(packed: Envelope) -> Exchange:
            envelope, wire = self._on_wire(packed, expected, asked := self._among(sites))
            if cache and (totals := cache.get(slot)):
                # It still counts, so that a run's cost does not depend on the runs before it.
                self._progress.advance(1)
                return Exchange(answered=self.sites, totals=totals, **_sizes(envelope, wire))
            steps = sums.zeros(expected, np.int64)
            done = self._ask(
                question, envelope, wire, quorum, asked, lambda _, own: rings.add(wire, steps, own), catch_up
            )
            rings.check_bounds(wire, steps, "total ")
            totals = rings.widen(wire, steps)
            if cache:
                cache[slot] = totals
            return done.replace(totals=totals)

        return sums.decode(expected, self._exchange(question, ask).totals)

    def each(
        self, question: Disclosure, quorum: float = 1.0, sites: Collection[str] | None = None
    ) -> dict[str, Arrays]:
        """Each site's own reply, in name order."""

        def ask(packed: Envelope) -> Exchange:
            replies: dict[str, Arrays] = {}
            envelope, wire = self._on_wire(packed, question.reply, asked := self._among(sites))
            done = self._ask(question, envelope, wire, quorum, asked, replies.__setitem__, None)
            return done.replace(replies=tuple(rings.widen(wire, replies[name]) for name in done.answered))

        done = self._exchange(question, ask)
        decoded = [sums.decode(question.reply, reply) for reply in done.replies]
        return dict(zip(done.answered, decoded, strict=True))

    def inquire(self, question: Inquiry, quorum: float = 1.0) -> dict[str, Any]:
        """Each site's record, in name order. The checkpoint does not keep them."""
        self._cohort.update_members(None, may_leave=True, may_join=False)
        needed = math.ceil(quorum * len(self.sites))
        sound, faults = self._cohort.inquire(question, self.sites, needed)
        if len(sound) < needed:
            reasons = {name: reply.reason for name, reply in sorted(faults.items())}
            raise RunError(_failure(question, reasons, len(self.sites)))
        return dict(sorted(sound.items()))

    def own_result(self, kind: type[Kind], work: Callable[[], Kind]) -> Kind:
        """What the coordinator's `work` gives; or, in a resumed run, what it gave at this point before."""
        if self.checkpoint and (recalled := self.checkpoint.recall(kind)):
            return recalled
        result = work()
        if self.checkpoint:
            self.checkpoint.remember(result)
        return result

    def settled(self, result: Kind) -> Kind:
        """As `own_result`, for work that is cheap, but whose last bits depend on the machine."""
        return self.own_result(type(result), lambda: result)

    def settled_array(self, values: np.ndarray) -> np.ndarray:
        return self.settled(_Array(values=values)).values

    def _exchange(self, question: Question | None, ask: Callable[[Envelope], Exchange]) -> Exchange:
        """From the checkpoint if it is there, and else from the sites. No question stands for the site's info."""
        checkpoint, is_training = self.checkpoint, bool(question and question.message_type.startswith("train."))
        opens_step, self._stage_is_new = self._stage_is_new or bool(question and question.opens_round), False
        packed = Envelope.of(question) if question else Envelope()
        fingerprint = fingerprint_of(packed.header, packed.arrays) if question and checkpoint else ""
        self._asked[self._kind_of_step(question)] += 1
        if done := (replayed := checkpoint.peek(question, fingerprint) if checkpoint else None):
            assert checkpoint
            checkpoint.advance()
            self._cohort.names = done.cohort
            self.history.replayed_seconds += done.seconds
            self._progress.advance(1)
        else:
            started = time.perf_counter()
            if checkpoint and opens_step:
                checkpoint.open_step()
            if question:
                may_leave = opens_step or not (self._takes_back or question.builds_on_the_last)
                # A newcomer is a stranger to its peers until their people pin it, which must not stop a run at night.
                may_join = opens_step and not (self._masked and self._has_asked)
                self._cohort.update_members(self._usual[0] if self._usual else None, may_leave, may_join)
            self._has_asked |= opens_step
            if checkpoint:
                if unused := checkpoint.unused():
                    self._ask_again(question, checkpoint.position, unused)
                checkpoint.save_results()
            done = ask(packed).replace(question=fingerprint, cohort=self.sites, seconds=time.perf_counter() - started)
            if checkpoint:
                checkpoint.append(done)
        if question:
            self._sent.note(packed, done.answered)
        self.history.record(done, question.consent if question else None)
        self._progress.exchanged(done.seconds, is_training, bool(replayed))
        return done

    def _kind_of_step(self, question: Question | None) -> str:
        return f"{self.history.current_stage} {(question or SiteInfo).message_type}"

    def _ask_again(self, question: Question | None, position: int, unused: list[tuple[str, ...]]) -> None:
        if self._masked and question:
            self._masked.require(set().union(*unused))
        self._progress.note(
            f"The checkpoint's exchanges {position + 1} to {position + len(unused)} are asked again, from "
            f"{(question or SiteInfo).message_type} in the stage '{self.history.current_stage}' on. The first of them "
            "is damaged, or answered another question, as after an upgrade."
        )

    def _ask(
        self,
        question: Question,
        envelope: Envelope,
        wire: rings.Rings,
        quorum: float,
        asked: Collection[str],
        take: Callable[[str, Arrays], None],
        catch_up: CatchUp | None,
    ) -> Exchange:
        cohort = self._cohort

        def check(reply: Envelope) -> None:
            rings.check(wire, reply.arrays)
            rings.check_bounds(wire, reply.arrays)

        query = Query(
            question.message_type,
            cohort.addressed(envelope),
            rings.size(wire),
            check,
            lambda: cohort.addressed(Envelope.of(catch_up() if catch_up else question).replace(pool=envelope.pool)),
            may_refuse=question.consent in OPTIONAL,
            progress=1,
        )
        found = Collected(math.ceil(quorum * len(asked)))
        if self._masked and wire and not isinstance(question, Disclosure):
            step = f"{(kind := self._kind_of_step(question))} {self._asked[kind]}"
            found = self._masked.collect(question, wire, step, query, asked, found.needed)
            if found.total is not None:
                take("", found.total)
        else:
            for name, reply in cohort.ask(query, asked, found.needed):
                if reply.fault:
                    found.faults[name] = reply
                else:
                    take(name, reply.arrays)
                    found.answered.append(name)
        return _judge(question, found, len(asked)).replace(**_sizes(envelope, wire))

    def _among(self, sites: Collection[str] | None) -> Collection[str]:
        return [name for name in self.sites if sites is None or name in sites] or self.sites

    def _on_wire(self, packed: Envelope, expected: sums.Reply, asked: Collection[str]) -> tuple[Envelope, rings.Rings]:
        is_bounded = self._rows and self._counted.issuperset(asked)
        pool = rings.Pool(rows=self._rows, sites=len(self._counted)) if is_bounded else None
        envelope = self._sent.shortened(packed, asked).replace(pool=pool and pool.model_dump())
        return envelope, rings.rings_for(expected, pool)


def _judge(question: Question, found: Collected, asked: int) -> Exchange:
    """Raises RunError without a quorum, or if a site refuses what a run cannot do without."""
    refused = sorted(name for name, reply in found.faults.items() if reply.fault == "refused")
    abstained = refused if question.consent in OPTIONAL else []
    reasons = {name: reply.reason for name, reply in sorted(found.faults.items()) if name not in abstained}
    is_stale = any(reply.fault == "stale" for reply in found.faults.values())
    if len(found.answered) + len(abstained) < found.needed or refused != abstained or is_stale:
        raise RunError(_failure(question, reasons, asked))
    answered = tuple(sorted(found.answered))
    return Exchange(answered=answered, faults=reasons, abstained=tuple(abstained), round_trips=found.round_trips)


def _sizes(envelope: Envelope, wire: rings.Rings) -> dict[str, Any]:
    return {"question_bytes": envelope.size, "reply_bytes": rings.size(wire)}


def _failure(question: Question, reasons: dict[str, str], asked: int) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    lines = [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()]
    return "\n".join([f"{len(reasons)} of {asked} sites could not answer {question.message_type}.", *lines])
