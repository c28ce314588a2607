"""Stages 3 and 5: DP-SGD. A round is one step on the sum of all sites' gradients, so label skew does not matter."""

import math
from typing import cast

import numpy as np

from fedsharc.evaluation.metrics import accuracy, macro_f1
from fedsharc.models.neural.descent import ServerAdam
from fedsharc.models.neural.network import Network
from fedsharc.models.spec import Model
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.scores import noised_confusions
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.training.network import new_network
from fedsharc.shared.messages.dp import NoisedGradient
from fedsharc.shared.results import RoundScores

_QUORUM = 0.5
_RETRAINING = 0.25  # of the first training's rounds, and so of its budget
_SPARE_ROUNDS = 1  # room for a round whose total is lost
_MONITORED = 4  # rounds of each training
_RATE, _MAX_BATCH = 0.1, 8192
# Weights for the rare classes would be clipped away. So classes above the median size are thinned, by this power of
# their excess, and the logits get offsets.
_THINNING = 0.6
_SHIFTS = (0.5, 0.3, 0.7, 0.1)  # multiples of the log class shares; the first wins a tie
EMBEDDINGS = {"table_levels": 16, "table_width": 8}  # small, since each weight takes its share of the noise


def train_privately(state: RunState, stage: str, allocator: BudgetAllocator) -> Trained:
    federation, survey, settings = state.federation, state.survey, state.settings
    previous = state.previous and (state.previous.unshifted or state.previous.model)
    later_rounds = math.ceil(_RETRAINING * settings.rounds)
    thinning = federation.settled_array(np.minimum((np.median(survey.class_rows) / survey.class_rows) ** _THINNING, 1))
    rows = thinning @ survey.class_rows
    rounds = later_rounds if previous else settings.rounds
    planned = settings.rounds + later_rounds * (allocator.models - 1)
    rate = min((settings.batch_size or min(_RATE * rows, _MAX_BATCH)) / rows, 1)
    is_warm = isinstance(previous, Network) and settings.warm_retrain
    network = new_network(survey, settings, state.features, cast(Network, previous) if is_warm else None, **EMBEDDINGS)
    with federation.stage(stage, rounds + _MONITORED):
        question = NoisedGradient(
            training=stage,
            round=0,
            network=network,
            thinning=thinning.tolist(),
            logit_offsets=settings.balance * np.log(thinning * survey.class_rows / rows),
            focal_gamma=settings.focal_gamma,
            clip_norm=settings.clip_norm,
            **allocator.allot("gradients", sample_rate=rate, count=planned + _SPARE_ROUNDS),
        )
        question, history = federation.settled(question), []
        network = question.network
        adam = ServerAdam(network, (0.9, 0.99), settings.weight_decay)
        monitored = {rounds * place // _MONITORED for place in range(_MONITORED)}
        for index in range(rounds):
            if index in monitored:
                allotted = allocator.allot("monitoring", 1 / allocator.models, count=_MONITORED)
                (confusion,), _ = noised_confusions(
                    allocator, survey, network, "validation", f"{stage} {index}", allotted
                )
                history.append(federation.report_round(_round_scores(index, confusion)))
            totals, _ = allocator.total(question.replace(round=index, network=network), _QUORUM)
            peak = settings.learning_rate * (_RETRAINING if is_warm else 1)
            learning_rate = peak * min((index + 1) / 10, 1) * (1 - index / rounds)
            network = federation.settled(adam.step(network, totals["gradient"] / (rate * rows), learning_rate))
    model = _shift(state, network, allocator) if settings.shift_logits else network
    return Trained(model, history, rounds, unshifted=network)


def _shift(state: RunState, model: Model, allocator: BudgetAllocator) -> Model:
    """With the multiple of the log class shares that has the best noised validation macro-F1."""
    federation, survey = state.federation, state.survey
    offsets = federation.settled_array(np.outer(_SHIFTS, np.log(survey.class_rows / survey.class_rows.sum())))
    with federation.stage(stage := f"shift {len(model.features)}", 1):
        allotted = allocator.allot("shifts", 1 / allocator.models)
        confusions, _ = noised_confusions(allocator, survey, model, "validation", stage, allotted, offsets)
    # A hidden class scores nothing under any shift, and would only add noise to the choice.
    confusions = confusions * ~np.isin(survey.task_classes, survey.hidden)[:, None]
    return model.shifted(offsets[np.argmax([macro_f1(confusion) for confusion in confusions])])


def _round_scores(index: int, confusion: np.ndarray) -> RoundScores:
    return RoundScores(
        round=index,
        training_loss=None,
        validation_loss=None,
        validation_macro_f1=macro_f1(confusion),
        validation_accuracy=accuracy(confusion),
    )
