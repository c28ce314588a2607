"""One exchange: send a question, send it again where it was lost, and decide when to stop waiting."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic import ValidationError

from fedsharc.core.errors import RunError
from fedsharc.core.progress import Progress
from fedsharc.core.records import Record
from fedsharc.shared.envelope import Envelope

_ROLL_CALL_SECONDS = 1
_REFUSAL_SECONDS = 3  # for other refusals, once one has ended the run
_QUIET_SECONDS = 15  # before the missing sites are named


class Transport(Protocol):
    """Carries messages to the sites' nodes."""

    def simulated_nodes(self) -> Sequence[int]: ...

    def online(self) -> Collection[int]: ...

    def send(self, message_type: str, envelope: Envelope, nodes: Sequence[int], reply_bytes: int) -> None:
        """It takes the place of any message that these nodes have yet to answer."""

    def receive(self, nodes: Collection[int]) -> list[tuple[int, Envelope]]:
        """These nodes' new replies, after a short wait if there are none."""


@dataclass(frozen=True)
class Query:
    message_type: str
    envelope: Envelope
    reply_bytes: int
    check: Callable[[Envelope], None]  # raises RunError for a reply that is not what was asked for
    catch_up: Callable[[], Envelope] | None = None  # for a site that is behind
    may_refuse: bool = False  # a refusal is as good as an answer
    progress: float = 0.0  # of the stage's exchanges


@dataclass(frozen=True)
class Timeouts:
    """In seconds. Simulated sites take turns on one machine, so none of them is ever late."""

    deadline: float = math.inf
    grace: float = math.inf  # for the others, once a quorum has answered
    is_enrolled: Callable[[int], bool] = lambda node: True


class Dispatcher:
    def __init__(self, transport: Transport, progress: Progress, timeouts: Timeouts) -> None:
        self._transport, self._progress, self._timeouts = transport, progress, timeouts
        self._absent = set[int]()  # they missed their last exchange
        self._offline = set[int]()

    def ask(
        self, query: Query, names: Mapping[int, str], needed: int, deadline: float | None = None
    ) -> Iterator[tuple[int, Envelope]]:
        """One envelope for each node: its checked reply, or why there is none. `needed` sound ones are a quorum."""
        started, deadline = time.monotonic(), self._timeouts.deadline if deadline is None else deadline
        waiting, unsent, caught_up = set(names), set(names), set[int]()
        sound, next_roll_call, last_call, is_refused = 0, 0.0, math.inf, False
        while waiting:
            elapsed = time.monotonic() - started
            if elapsed >= next_roll_call:
                online, next_roll_call = set(self._transport.online()), elapsed + _ROLL_CALL_SECONDS
                for node in [node for node in waiting if not self._timeouts.is_enrolled(node)]:
                    waiting.remove(node)
                    yield node, Envelope(fault="lost", reason="it is no longer enrolled")
                if deadline < math.inf:
                    self._tell_changes(names, online)
                if reachable := sorted(unsent & waiting & online):
                    self._transport.send(query.message_type, query.envelope, reachable, query.reply_bytes)
                    unsent -= online
                if _QUIET_SECONDS < elapsed < deadline < math.inf:
                    self._progress.wait(
                        ", ".join(
                            names[node] + " (offline)" * (node not in online)
                            for node in sorted(waiting, key=names.__getitem__)
                        )
                    )
            if not sound < needed <= sound + len(waiting):
                # The outcome is settled. A site that merely has more rows gets as long again as the others took.
                last_call = min(last_call, elapsed + max(self._timeouts.grace, elapsed))
                if waiting <= self._absent - online:
                    break
            if elapsed > min(deadline, last_call):
                break
            for node, reply in self._transport.receive(waiting - unsent):
                if reply.fault == "lost":
                    unsent.add(node)
                elif reply.fault == "behind" and query.catch_up and node not in caught_up:
                    caught_up.add(node)
                    self._transport.send(query.message_type, query.catch_up(), [node], query.reply_bytes)
                else:
                    waiting.remove(node)
                    self._absent.discard(node)
                    reply = _checked(query, reply)
                    sound += not reply.fault or (reply.fault == "refused" and query.may_refuse)
                    if (
                        reply.fault in ("refused", "failed")
                        and waiting
                        and deadline < math.inf
                        and not (reply.fault == "refused" and query.may_refuse)
                    ):
                        self._progress.note(f"{names[node]}: {reply.reason}.")
                        if reply.fault == "refused":
                            last_call, is_refused = min(last_call, time.monotonic() - started + _REFUSAL_SECONDS), True
                    yield node, reply
                caught_up -= unsent
        self._progress.wait("")
        self._absent |= waiting
        for node in waiting:
            why = f"it did not answer in {elapsed:.0f} s" if node in online else "it is offline"
            yield node, Envelope(fault="lost", reason="it was not waited for" if is_refused and node in online else why)

    def _tell_changes(self, names: Mapping[int, str], online: Collection[int]) -> None:
        for node, name in names.items():
            if (node in online) == (node in self._offline):
                self._offline ^= {node}
                self._progress.note(f"{name} is {'back' if node in online else 'offline'}.")


def check_record(kind: type[Record], reply: Envelope) -> None:
    try:
        kind(**reply.header)
    except ValidationError as error:
        raise RunError("its reply is damaged") from error


def _checked(query: Query, reply: Envelope) -> Envelope:
    try:
        if not reply.fault:
            query.check(reply)
            return reply
    except RunError as error:
        reply = Envelope(fault="failed", reason=str(error))
    # A site wrote this text, and it goes to a terminal.
    return Envelope(fault=reply.fault, reason="".join(filter(str.isprintable, reply.reason[:1000])))
