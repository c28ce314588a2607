"""A site's record of the privacy that it has spent, over all runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from fedsharc.client.stores import Store, load, save
from fedsharc.core.errors import RunError
from fedsharc.core.records import Arrays, Record
from fedsharc.privacy.accounting import (
    ORDERS,
    Budget,
    Charge,
    add_charges,
    divergences,
    epsilon_of,
    epsilon_within,
    excess_of,
    whole_budget,
)
from fedsharc.shared.messages.dp import Spending, Spent
from fedsharc.shared.messages.question import Release

_SLOT = "ledger"
_ROUNDING = 1e-9


class _Book(Record):
    format: Literal[1] = 1
    runs: dict[str, list[Charge]] = Field(default_factory=dict)
    budgets: dict[str, Budget] = Field(default_factory=dict)  # each run's, as its first release named it
    # A run never goes back further than its latest release.
    last_question: str = ""
    last_reply: Arrays = Field(default_factory=dict)


@dataclass(frozen=True)
class Ledger:
    store: Store
    run: str
    lifetime: Budget | None = None  # the policy's, for all runs together

    def spent(self, delta: float, trusting: bool = True) -> float:
        """Unless `trusting`, only this site's own part of each shared noise counts."""
        runs = self._book().runs.values()
        return epsilon_of(_total(run if trusting else [charge.own for charge in run] for run in runs), delta)

    @property
    def is_blank(self) -> bool:
        return self.store.get(_SLOT) is None

    def statement(self, question: Spending) -> Spent:
        charges = (book := self._book()).runs.get(self.run, [])
        if book.last_question == f"{self.run} {question.next_release}":
            charges = excess_of([charges], question.next_charges)
        return Spent(charges=tuple(charges))

    def earlier_reply(self, question: Release) -> Arrays | None:
        """New noise for a repeated question would be a second release."""
        book = self._book()
        return book.last_reply if book.last_question == f"{self.run} {question.identity()}" else None

    def charge(self, question: Release, reply: Arrays) -> None:
        """Raises RunError if that would overspend. The charge and the reply reach the disk in one write."""
        runs, budgets = dict((book := self._book()).runs), {self.run: question.budget} | book.budgets
        before, budget = runs.pop(self.run, []), budgets[self.run]
        charges = add_charges(before, question.charges)
        if epsilon_within(budget, own := divergences(charges)) > budget.epsilon + _ROUNDING:
            raise RunError("this release would take it past the run's epsilon")
        # A run that cannot be afforded to its end is refused before it has cost anything.
        planned = own if before else np.maximum(own, whole_budget(budget))
        if (cap := self.lifetime) and epsilon_within(cap, _total(runs.values()) + planned) > cap.epsilon + _ROUNDING:
            raise RunError(f"the run would take it past `most_epsilon` in its policy, {cap.epsilon:g} over all runs")
        asked = f"{self.run} {question.identity()}"
        save(
            self.store,
            _SLOT,
            _Book(runs=runs | {self.run: charges}, budgets=budgets, last_question=asked, last_reply=reply),
        )

    def _book(self) -> _Book:
        return load(self.store, _SLOT, _Book) or _Book()


def _total(runs: Iterable[list[Charge]]) -> np.ndarray:
    return sum(map(divergences, runs), np.zeros(len(ORDERS)))
