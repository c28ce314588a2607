"""The run's budget: divided before the first release, and tallied as it is spent."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedsharc.core.errors import RunError
from fedsharc.core.records import Arrays
from fedsharc.privacy.accounting import (
    Budget,
    Charge,
    add_charges,
    divergences,
    epsilon_of,
    epsilon_within,
    excess_of,
    noise_for,
    share_of,
)
from fedsharc.server.dp.sharing import sharing_among
from fedsharc.server.federation.federation import Federation
from fedsharc.shared.messages.dp import Spending, Spent
from fedsharc.shared.messages.question import Release, Sharing, SiteInfo
from fedsharc.shared.results import Privacy, SharedNoise
from fedsharc.shared.settings import Settings

# Of each part's budget. What concerns a model is split evenly among the models.
_COUNTS = 0.04  # of all three parts
_SHARES = {
    "counts": _COUNTS,
    **{"cells": 0.05, "histograms": 0.1, "explanation": 0.05, "training": 0.8 - _COUNTS},
    **{"monitoring": 0.2 - _COUNTS, "shifts": 0.5, "validation": 0.15, "threshold": 0.15},
    "test": 1 - _COUNTS,
}


_UNUSED = "asked again"  # stands among the stages, for releases whose totals the run could not use
_MIN_STRETCH = 0.05
_QUORUM = 0.5


class BudgetAllocator:
    def __init__(self, federation: Federation, settings: Settings) -> None:
        self._federation, self._settings = federation, settings
        self._sharing: Sharing | None = None
        self._unit: dict[str, Any] = {}
        self._budget = Budget(epsilon=settings.epsilon, delta=settings.delta)
        self._by_stage: dict[str, list[Charge]] = defaultdict(list)
        self.models = 1 + sum(0 < k < settings.most_features for k in settings.top_k)
        self._planned: dict[str, float] = defaultdict(float)  # part -> the plan's share for the releases so far
        self._stretch: dict[str, float] = {}  # part -> what is left of its budget, over what the plan still asks for
        self._is_reconciled = not (federation.checkpoint and federation.checkpoint.is_resumed)

    def meet(self, infos: Sequence[SiteInfo]) -> None:
        """Before the first release."""
        self._sharing = sharing_among(infos, self._settings)
        self._unit = {"unit": "one device's day"} if infos[0].layout.is_of_devices else {}

    def allot(self, use: str, of: float = 1.0, sample_rate: float = 1.0, count: int = 1) -> dict[str, Any]:
        """The fields of a release, `count` of which take the fraction `of` of that use's share."""
        noise = noise_for(self._budget, _SHARES[use] * of, sample_rate, count)
        (noise,) = self._federation.settled_array(np.array([noise])).tolist()
        return {"budget": self._budget, "noise": noise, "sample_rate": sample_rate, "sharing": self._sharing}

    def total(
        self, planned: Release, quorum: float = 1.0, catch_up: Callable[[Release], Release] | None = None
    ) -> tuple[Arrays, float]:
        """The noised totals, and their noise's deviation. `catch_up` changes the question for a site that is behind."""
        self._reconcile(planned)
        question = self._affordable(planned)
        totals = self._federation.total(question, quorum, catch_up=partial(catch_up, question) if catch_up else None)
        history = self._federation.history
        for part in planned.parts:
            self._planned[part] += share_of(self._budget, planned.noise, planned.sample_rate)
        stage = history.current_stage
        self._by_stage[stage] = add_charges(self._by_stage[stage], question.charges)
        return totals, question.noise * question.sensitivity * (len(history.last.answered) / question.shared_by) ** 0.5

    def statement(self) -> Privacy:
        """For a site that answered everything."""
        charges, delta, sharing = self._charges(), self._budget.delta, self._sharing
        return Privacy(
            masked=self._settings.masking,
            epsilon=epsilon_within(self._budget, divergences(charges)),
            shared=sharing
            and SharedNoise(
                cohort=sharing.cohort,
                colluders=sharing.cohort - sharing.parts,
                epsilon_without_trust=epsilon_of(divergences(charge.own for charge in charges), delta),
            ),
            delta=delta,
            **self._unit,
            by_stage={stage: epsilon_of(divergences(own), delta) for stage, own in self._by_stage.items()},
            charges=charges,
        )

    def _charges(self) -> list[Charge]:
        return [charge for stage in self._by_stage.values() for charge in stage]

    def _affordable(self, planned: Release) -> Release:
        if (stretch := min(self._stretch.get(part, 1) for part in planned.parts)) >= 1:
            return planned
        share = stretch * share_of(self._budget, planned.noise, planned.sample_rate)
        return planned.replace(noise=noise_for(self._budget, share, planned.sample_rate))

    def _reconcile(self, planned: Release) -> None:
        """Where a resumed run turns to the sites, their ledgers say what was spent on totals that it does not use."""
        if not (checkpoint := self._federation.checkpoint):
            return
        while earlier := checkpoint.recall(Spent):
            self._write_off(earlier)
        if self._is_reconciled or checkpoint.peek(question := self._affordable(planned), question.fingerprint()):
            return
        spending = Spending(next_release=question.identity(), next_charges=tuple(question.charges))
        ledgers = self._federation.inquire(spending, _QUORUM).values()
        if unused := excess_of([ledger.charges for ledger in ledgers], self._charges()):
            self._write_off(lost := Spent(charges=unused))
            checkpoint.remember(lost)
        self._is_reconciled = True

    def _write_off(self, lost: Spent) -> None:
        """The rest of the run gets more noise, so that it still ends within its budget."""
        self._by_stage[_UNUSED] += lost.charges
        left = dict.fromkeys((charge.part for charge in self._by_stage[_UNUSED]), 1.0)
        for charge in (charge for charge in self._charges() if charge.part in left):
            left[charge.part] -= charge.count * share_of(self._budget, charge.noise, charge.sample_rate)
        self._stretch = {part: share / max(1 - self._planned[part], 1e-12) for part, share in left.items()}
        if min(self._stretch.values()) < _MIN_STRETCH:
            raise RunError(
                "The sites have spent the run's epsilon on other questions than it now asks, and too little is left "
                "to ask again. Resume it on the machine and with the version that began it, or start a new run."
            )
        self._federation.notice(
            "Some releases were asked again after resuming. The first answers still count towards epsilon, so the "
            "later ones have more noise."
        )
