"""How long a run will take, from its settings and from the exchanges so far."""

import math
from statistics import median

from fedsharc.server.stages.mixtures import em_steps
from fedsharc.server.stages.survey import MAX_EXCHANGES as SURVEY_EXCHANGES
from fedsharc.server.training.trainer import TRAINERS
from fedsharc.shared.settings import Settings

_RECENT = 9


class Forecast:
    """For a deployment. It counts on no early stop, so it errs on the long side."""

    def __init__(self, settings: Settings) -> None:
        retrainings = sum(k > 0 for k in settings.top_k) * (not settings.from_run)
        first, later = (TRAINERS[settings.spec.kind].most_exchanges(settings, is_first) for is_first in (True, False))
        if settings.is_private:
            teacher = (settings.teacher_rounds + bool(settings.teacher_rounds)) * settings.is_network
            first, later = settings.rounds + teacher, math.ceil(settings.rounds / 4) * settings.is_network
        # Each model is shifted, explained and scored twice, and a private one watched four times.
        # Then there are the vote, the sites' scores and delivery.
        others = SURVEY_EXCHANGES + em_steps(settings) + (4 + 4 * settings.is_private) * (1 + retrainings) + 3
        self._planned = {True: first + retrainings * later, False: others}
        self._seconds: dict[bool, list[float]] = {True: [], False: []}

    @property
    def most_exchanges(self) -> int:
        return sum(self._planned.values())

    @property
    def training_exchanges_done(self) -> int:
        return len(self._seconds[True])

    def add(self, seconds: float, is_training: bool) -> None:
        self._seconds[is_training].append(seconds)

    def seconds_left(self) -> float:
        """Until training has begun, its exchanges are taken to be as quick as the others."""
        return sum(
            max(planned - len(self._seconds[kind]), 0)
            * median((self._seconds[kind] or self._seconds[False])[-_RECENT:])
            for kind, planned in self._planned.items()
        )
