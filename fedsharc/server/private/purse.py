"""The run's budget: divided before the first release, and tallied as it is spent."""

from collections import defaultdict
from typing import Any

from fedsharc.server.federation import Federation
from fedsharc.shared.accounting import Budget, Charge, add_charge, divergences, epsilon_of, noise_for
from fedsharc.shared.messages import Release
from fedsharc.shared.records import Arrays
from fedsharc.shared.results import Privacy
from fedsharc.shared.settings import Settings

# Of each part's budget. What concerns a model is split evenly among the models.
_COUNTS = 0.04  # of all three parts
_SHARES = {
    "counts": _COUNTS,
    **{"cells": 0.05, "histograms": 0.1, "explanation": 0.05, "gradients": 0.8 - _COUNTS},
    **{"monitoring": 0.2 - _COUNTS, "shifts": 0.5, "validation": 0.3},
    "test": 1 - _COUNTS,
}


class Purse:
    def __init__(self, federation: Federation, settings: Settings) -> None:
        self._federation, self._masked = federation, settings.masking
        self._budget = Budget(epsilon=settings.epsilon, delta=settings.delta)
        self._by_stage: dict[str, list[Charge]] = defaultdict(list)
        self.models = 1 + sum(0 < k < (len(settings.fixed_features) or settings.features) for k in settings.top_k)

    def terms(self, use: str, of: float = 1.0, sample_rate: float = 1.0, count: int = 1) -> dict[str, Any]:
        """The fields of a release, `count` of which take the fraction `of` of that use's share."""
        noise = noise_for(self._budget, _SHARES[use] * of, sample_rate, count)
        return {"budget": self._budget, "noise": noise, "sample_rate": sample_rate}

    def total(self, question: Release, quorum: float = 1.0) -> tuple[Arrays, float]:
        """The noised totals, and the standard deviation of their noise."""
        totals, minutes = self._federation.total(question, quorum), self._federation.minutes
        stage = minutes.current_stage
        self._by_stage[stage] = add_charge(self._by_stage[stage], question.parts, question.noise, question.sample_rate)
        return totals, question.noise * question.sensitivity * len(minutes.last.answered) ** 0.5

    def statement(self) -> Privacy:
        """For a site that answered everything."""
        charges, delta = [charge for stage in self._by_stage.values() for charge in stage], self._budget.delta
        return Privacy(
            masked=self._masked,
            epsilon=epsilon_of(divergences(charges), delta),
            delta=delta,
            by_stage={stage: epsilon_of(divergences(own), delta) for stage, own in self._by_stage.items()},
            charges=charges,
        )
