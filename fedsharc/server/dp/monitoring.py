"""What a private training reads of the validation rows: a few points of its learning curve, and its logit shift."""

from collections.abc import Callable, Sequence

import numpy as np

from fedsharc.evaluation.metrics import accuracy, macro_f1
from fedsharc.models.spec import Model
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.scores import chance_lead, noised_confusions
from fedsharc.server.stages.state import RunState
from fedsharc.shared.results import RoundScores

MONITORED = 4  # rounds of each training


class Monitor:
    def __init__(self, state: RunState, allocator: BudgetAllocator, stage: str, rounds: int) -> None:
        self._state, self._allocator, self._stage = state, allocator, stage
        self._due, self.rounds = {rounds * place // MONITORED for place in range(MONITORED)}, list[RoundScores]()

    def watch(self, index: int, model: Callable[[], Model]) -> None:
        if index not in self._due:
            return
        allocator, occasion = self._allocator, f"{self._stage} {index}"
        allotted = allocator.allot("monitoring", 1 / allocator.models, count=MONITORED)
        (confusion,), _ = noised_confusions(allocator, self._state.survey, model(), "validation", occasion, allotted)
        scores = RoundScores(
            round=index,
            training_loss=None,
            validation_loss=None,
            validation_macro_f1=macro_f1(confusion),
            validation_accuracy=accuracy(confusion),
        )
        self.rounds.append(self._state.federation.report_round(scores))


def shift_privately(state: RunState, model: Model, allocator: BudgetAllocator, shifts: Sequence[float]) -> Model:
    """With that multiple of the log class shares, among `shifts`, that scores best. The first wins a close race."""
    federation, survey = state.federation, state.survey
    if not state.settings.shift_logits:
        return model
    offsets = federation.settled_array(np.outer(shifts, np.log(survey.class_rows / survey.class_rows.sum())))
    with federation.stage(stage := f"shift {len(model.features)}", 1):
        allotted = allocator.allot("shifts", 1 / allocator.models)
        confusions, deviation = noised_confusions(allocator, survey, model, "validation", stage, allotted, offsets)
    # A hidden class scores nothing under any shift, and would only add noise to the choice.
    confusions = confusions * ~np.isin(survey.task_classes, survey.hidden)[:, None]
    scores = np.array([macro_f1(confusion) for confusion in confusions])
    scores[0] += chance_lead(confusions[0], deviation)
    return model.shifted(offsets[scores.argmax()])
