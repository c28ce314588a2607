"""The stages that read rows, as functions, so that a private run can bring its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fedsharc.evaluation.scores import Importance
from fedsharc.models.spec import Model
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.evaluation import Evaluation, evaluate
from fedsharc.server.stages.explanation import explain
from fedsharc.server.stages.state import RunState, Train, Trained
from fedsharc.server.stages.survey import Survey, take_survey
from fedsharc.shared.results import Privacy
from fedsharc.shared.settings import Settings


@dataclass(frozen=True)
class Stages:
    survey: Callable[[], Survey]
    train: Train  # retraining too
    explain: Callable[[RunState, Model, str], Importance]
    evaluate: Callable[[RunState, Sequence[Trained]], Evaluation]
    privacy: Callable[[], Privacy]  # what protected the run, once it is over


def exact_stages(federation: Federation, settings: Settings, train: Train) -> Stages:
    def privacy() -> Privacy:
        return Privacy(masked=settings.masking, single_updates="single_updates" in federation.history.disclosed)

    return Stages(partial(take_survey, federation, settings), train, explain, evaluate, privacy)
