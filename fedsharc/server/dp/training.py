"""Stages 3 and 5 for a private network: it learns from private trees for free, and then takes steps of DP-SGD.

A round is one step on the sum of all sites' gradients, so label skew does not matter.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from fedsharc.features.mixtures import Mixtures
from fedsharc.models.neural.descent import ServerAdam
from fedsharc.models.neural.network import Network
from fedsharc.models.spec import Model
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.lesson import describe_privately, taught
from fedsharc.server.dp.monitoring import MONITORED, Monitor, shift_privately
from fedsharc.server.dp.trees import Plan, TrainedOnTrees, grow_privately
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.training.network import new_network
from fedsharc.shared.messages.dp import NoisedGradient
from fedsharc.shared.recipes import PRIVATE_TREES

_QUORUM = 0.5
_TEACHER, _CORRELATIONS = 0.86, 0.05  # of the training's budget
_LESSON_STEPS = 10  # for each of the teacher's rounds
_RETRAINING = 0.25  # of the first training's rounds, and so of its budget
_SPARE_ROUNDS = 1  # room for a round whose total is lost
_RATE, _MAX_BATCH = 0.1, 8192
# Weights for the rare classes would be clipped away. So classes above the median size are thinned, by this power of
# their excess, and the logits get offsets.
_THINNING = 0.6
_SHIFTS = (0.5, 0.3, 0.7, 0.1)  # multiples of the log class shares
EMBEDDINGS = {"table_levels": 16, "table_width": 8}  # small, since each weight takes its share of the noise
_TAUGHT_EMBEDDINGS = EMBEDDINGS | {"table_levels": 48}  # fine enough for the trees' thresholds


@dataclass(frozen=True)
class _Taught(TrainedOnTrees):
    mixtures: Mixtures | None = None


def train_privately(state: RunState, stage: str, allocator: BudgetAllocator) -> Trained:
    federation, survey, settings = state.federation, state.survey, state.settings
    previous = state.previous and (state.previous.unshifted or state.previous.model)
    later_rounds = math.ceil(_RETRAINING * settings.rounds)
    thinning = federation.settled_array(np.minimum((np.median(survey.class_rows) / survey.class_rows) ** _THINNING, 1))
    rows = thinning @ survey.class_rows
    rounds = later_rounds if previous else settings.rounds
    planned = settings.rounds + later_rounds * (allocator.models - 1)
    rate = min((settings.batch_size or min(_RATE * rows, _MAX_BATCH)) / rows, 1)
    offsets = settings.balance * np.log(thinning * survey.class_rows / rows)
    is_warm = isinstance(previous, Network) and settings.warm_retrain
    is_taught, grown = bool(settings.teacher_rounds), None
    mixtures = state.previous.mixtures if isinstance(state.previous, _Taught) else None
    embeddings = _TAUGHT_EMBEDDINGS if is_taught else EMBEDDINGS
    network = new_network(survey, settings, state.features, cast(Network, previous) if is_warm else None, **embeddings)
    plan = Plan(settings.teacher_rounds, _TEACHER, PRIVATE_TREES["learning_rate"]).part(state, allocator)
    with federation.stage(stage, rounds + MONITORED + is_taught * (plan.rounds + (not mixtures))):
        if is_taught:
            mixtures = mixtures or describe_privately(state, allocator, _CORRELATIONS)
            grown = grow_privately(state, stage, allocator, plan)
            lesson = partial(taught, state, network, grown.model, mixtures, _LESSON_STEPS * plan.rounds)
            # So that the likeliest shift gives the trees' own decisions back.
            unshift = -_SHIFTS[0] * np.log(survey.class_rows / survey.class_rows.sum())
            network = federation.own_result(Network, lesson).shifted(unshift)
        question = NoisedGradient(
            training=stage,
            round=0,
            network=network,
            thinning=thinning.tolist(),
            logit_offsets=offsets,
            focal_gamma=settings.focal_gamma,
            clip_norm=settings.clip_norm,
            **allocator.allot("training", 1 - (_TEACHER + _CORRELATIONS) * is_taught, rate, planned + _SPARE_ROUNDS),
        )
        question, monitor = federation.settled(question), Monitor(state, allocator, stage, rounds)
        network = question.network
        adam = ServerAdam(network, settings.weight_decay)
        for index in range(rounds):
            monitor.watch(index, partial(cast, Model, network))
            totals, _ = allocator.total(question.replace(round=index, network=network), _QUORUM)
            peak = settings.learning_rate * (_RETRAINING if is_warm else 1)
            learning_rate = peak * min((index + 1) / 10, 1) * (1 - index / rounds)
            network = federation.settled(adam.step(network, totals["gradient"] / (rate * rows), learning_rate))
    shifted = shift_privately(state, network, allocator, _SHIFTS)
    return _Taught(shifted, monitor.rounds, rounds, unshifted=network, grown=grown, mixtures=mixtures)
