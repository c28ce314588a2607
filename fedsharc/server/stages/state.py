"""What the stages hand each other. Nothing here changes: a stage makes a new value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedsharc.evaluation.scores import Importance
from fedsharc.features.histograms import Distribution
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.spec import Model
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings


@dataclass(frozen=True)
class Trained:
    model: Model
    rounds: list[RoundScores]
    rounds_kept: int
    importance: Importance | None = None  # once it has been explained
    unshifted: Model | None = None  # in a private run: before its logits were shifted


@dataclass(frozen=True)
class RunState:
    federation: Federation
    survey: Survey
    settings: Settings
    features: tuple[str, ...] = ()  # to train on next
    mixtures: Mixtures | None = None
    previous: Trained | None = None  # the model that the next training follows

    def distribution(self, features: Sequence[str]) -> Distribution:
        return self.survey.distribution.select(self.survey.places(features))


Train = Callable[[RunState, str], Trained]  # on the state's features, in a stage of that name
