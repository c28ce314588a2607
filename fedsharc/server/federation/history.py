"""What a run's exchanges cost, and who took part in them."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fedsharc.server.federation.checkpoint import Exchange
from fedsharc.shared.results import Attendance


class ExchangeHistory:
    def __init__(self) -> None:
        self.exchanges = 0
        self.seconds: dict[str, float] = {}
        self.replayed_seconds = 0.0  # that exchanges took before the run was resumed
        self.bytes_sent, self.bytes_received = Counter[str](), Counter[str]()  # by each site
        self.stage_starts: dict[str, float] = {}
        self.bytes_by_stage: dict[str, dict[str, int]] = {}
        self.started, self._monitoring_bytes, self._monitoring_seconds = time.perf_counter(), Counter[str](), 0.0
        self.attendance: dict[str, Attendance] = {}
        self.notices: list[str] = []
        self.disclosed = set[str]()  # the consents under which some site's own reply was read
        self.last = Exchange(answered=())
        self.current_stage, self._questions, self._answered = "", 0, Counter[str]()

    def clock(self) -> float:
        """Seconds that also pass for a replayed exchange, as they did when it was asked."""
        return time.perf_counter() + self.replayed_seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started, sent, received = self.clock(), self.bytes_sent.copy(), self.bytes_received.copy()
        self.stage_starts[name] = self.cost()["seconds"]
        self.current_stage, self._questions, self._answered = name, 0, Counter()
        yield
        self.seconds[name] = self.clock() - started
        moved = {"sent": self.bytes_sent - sent, "received": self.bytes_received - received}
        self.bytes_by_stage[name] = {way: max(own.values(), default=0) for way, own in moved.items()}
        self.attendance[name] = Attendance(exchanges=self._questions, answered=dict(self._answered))

    @contextmanager
    def monitoring(self) -> Iterator[None]:
        """Around an exchange that only measures, and so is no part of `cost`."""
        started, before = self.clock(), self.bytes_sent + self.bytes_received
        yield
        self._monitoring_bytes += self.bytes_sent + self.bytes_received - before
        self._monitoring_seconds += self.clock() - started

    def cost(self) -> dict[str, float]:
        """So far: the most bytes that any site has sent and received, and the seconds."""
        moved = self.bytes_sent + self.bytes_received - self._monitoring_bytes
        return {
            "bytes_per_site": max(moved.values(), default=0),
            "seconds": self.clock() - self.started - self._monitoring_seconds,
        }

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def record(self, exchange: Exchange, consent: str | None) -> None:
        self.exchanges += exchange.round_trips
        self._questions += 1
        self.disclosed |= {consent} if consent and exchange.replies else set()
        self._answered.update(exchange.answered + exchange.abstained)
        self.bytes_received.update(dict.fromkeys(exchange.answered, exchange.question_bytes))
        self.bytes_sent.update(dict.fromkeys(exchange.answered, exchange.reply_bytes))
        for name, reason in exchange.faults.items():
            if not any(notice.startswith(f"{name} was left out of at least") for notice in self.notices):
                self.notice(f"{name} was left out of at least one round: {reason}.")
        if exchange.abstained and consent != "own_scores":
            effect = "The others' part was used" if exchange.answered else "The run did without it"
            self.notice(f"The policy of {', '.join(exchange.abstained)} refuses `{consent}`. {effect}.")
        before, now = set(self.last.cohort), set(exchange.cohort)
        for name in sorted(before - now):
            self.notice(
                f"{name} left in the stage '{self.current_stage}'. Its rows count in the survey, but are not scored."
            )
        for name in sorted(now - before) if before else ():
            self.notice(f"{name} joined in the stage '{self.current_stage}'. The table of rows may not count its own.")
        self.last = exchange
