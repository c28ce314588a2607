"""What the training of every kind of model shares."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fedsharc.core.registry import Registry
from fedsharc.evaluation.metrics import accuracy, macro_f1
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.spec import Model
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.state import RunState, Train, Trained
from fedsharc.shared.messages.evaluation import ShiftedScores
from fedsharc.shared.messages.question import Consent
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings

# Multiples of the log class shares, the mildest first so that it wins a tie.
_SHIFTS = sorted(np.linspace(-0.5, 0.5, 9), key=abs)


Teacher = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from synthetic samples and their labels to probabilities


@dataclass(frozen=True)
class Updater:
    """How a kind of model goes on from an earlier one, which must have `with_classes`."""

    # The model with further features. Mixtures are given where there are new classes, which it may need to look at.
    widen: Callable[[Any, Sequence[str], RunState, Mixtures | None], Any]
    teach: Callable[[Any, Mixtures, Settings, Teacher], Any]  # at the coordinator
    train: Callable[[RunState, Any, str], Trained]  # at the sites, from that model, in a stage of that name
    rejoin: Callable[[Any, Any], Any]  # a model, with what training changed for some of its classes


@dataclass(frozen=True)
class Trainer:
    """Each kind of model has a file of its name here, which assigns one to `trainer`."""

    train: Train
    most_exchanges: Callable[[Settings, bool], int]  # of the first training, or else of a retraining
    consents: Callable[[Settings], Collection[Consent]]  # which every site must give
    updater: Updater | None = None


TRAINERS = Registry[Trainer]("fedsharc.server.training", "trainer")


def class_weights(class_rows: np.ndarray, power: float) -> np.ndarray:
    """Each class's rows to the minus `power`, scaled so that the mean over rows is 1."""
    weights = class_rows.astype(np.float64) ** -power
    return weights / np.average(weights, weights=class_rows)


def synthetic_mix(mixtures: Mixtures, settings: Settings) -> np.ndarray:
    """Each class's share of the coordinator's synthetic samples, which is that of the sites' weighted rows."""
    class_rows = mixtures.distribution.class_rows
    return class_weights(class_rows, settings.balance) * class_rows / class_rows.sum()


def round_scores(
    index: int, training_loss: float, validation_loss_sum: float, confusion: np.ndarray, validation_rows: int = 1
) -> RoundScores:
    """`validation_rows` serves where the confusion matrix was not asked for."""
    rows = confusion.sum()
    return RoundScores(
        round=index,
        training_loss=training_loss,
        validation_loss=validation_loss_sum / (rows or validation_rows),
        validation_macro_f1=macro_f1(confusion) if rows else None,
        validation_accuracy=accuracy(confusion) if rows else None,
    )


class RoundHistory:
    """Each round's scores. Only the rounds that the whole of the latest cohort answered can be compared."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self.rounds, self._compared = list[RoundScores](), list[RoundScores]()
        self._cohort: tuple[str, ...] = ()

    def add(self, scores: RoundScores) -> None:
        """Those of the latest exchange."""
        exchange = self._federation.history.last
        self.rounds.append(self._federation.report_round(scores))
        if exchange.cohort != self._cohort:
            self._cohort, self._compared = exchange.cohort, []
        if exchange.answered == exchange.cohort:
            self._compared.append(scores)

    @property
    def lowest(self) -> int | None:
        """The round with the lowest validation loss."""
        return min(self._compared, key=lambda scores: scores.validation_loss or 0).round if self._compared else None

    def has_stalled(self, patience: int) -> bool:
        return self.lowest is not None and 0 < patience <= self._compared[-1].round - self.lowest

    def rounds_to_keep(self, rounds_done: int) -> int:
        """The last round is never scored, and is kept if the loss was still falling."""
        return rounds_done if self.lowest is None or self.lowest == self._compared[-1].round else self.lowest


def adjust_logits(state: RunState, model: Model) -> Model:
    """Undo the cap's effect, then add the multiple of the log class shares with the best validation macro-F1."""
    federation, survey = state.federation, state.survey
    model = federation.settled(cast(Any, model.shifted(survey.cap_offsets)))
    class_rows = survey.class_rows + survey.set_aside
    if not state.settings.shift_logits:
        return model
    offsets = federation.settled_array(np.outer(_SHIFTS, np.log(class_rows / class_rows.sum())))
    confusions = federation.total(ShiftedScores(classes=len(survey.task_classes), model=model, offsets=offsets))
    return model.shifted(offsets[np.argmax([macro_f1(confusion) for confusion in confusions["confusions"]])])
