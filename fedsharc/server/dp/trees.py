"""Private boosting, after Maddock et al. (CCS 2022). Splits are drawn from the histograms, and only leaves cost."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedsharc.features.histograms import MISSING, Distribution
from fedsharc.models.trees.boosting import BoostedTrees, Start
from fedsharc.models.trees.nodes import Trees
from fedsharc.models.trees.oblivious import ObliviousTrees, Splits
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.monitoring import MONITORED, Monitor, shift_privately
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.shared.messages.dp import NoisedLeaves
from fedsharc.shared.messages.question import Release

_QUORUM = 0.5
_TREES = 3  # in a round. They all step from the same scores
_FIRST = 0.15  # of the rounds, and so of the budget, for a model that a retraining follows
_SHORTEST = 0.1
_DAMPING = 3.0  # deviations of the noise, added to a leaf's Hessian
_DECAY = 0.6  # of the learning rate, over a training. Trees that step together overshoot at its peak
_MAX_STEP = 2.0
_THINNING = 0.3  # a class above the median size weighs less, by this power of its excess
_MERIT_WEIGHT = 0.5
_SHIFTS = (0.0, -0.2, 0.2, -0.4)  # multiples of the log class shares


@dataclass(frozen=True)
class Plan:
    rounds: int
    share: float  # of the training's budget, for all these rounds
    learning_rate: float

    def part(self, state: RunState, allocator: BudgetAllocator) -> "Plan":
        """For the training that is due, if this is the plan of them all."""
        later = allocator.models - 1
        part = (1 - _FIRST) / later if state.previous else _FIRST if later else 1
        return Plan(max(round(part * self.rounds), 1), part * self.share, self.learning_rate)


@dataclass(frozen=True)
class Grown:
    model: BoostedTrees
    hessians: np.ndarray  # [trees, leaves, classes], damped


@dataclass(frozen=True)
class TrainedOnTrees(Trained):
    grown: Grown | None = None


def train_trees_privately(state: RunState, stage: str, allocator: BudgetAllocator) -> Trained:
    plan = Plan(state.settings.rounds, 1, state.settings.learning_rate).part(state, allocator)
    with state.federation.stage(stage, plan.rounds + MONITORED):
        grown = grow_privately(state, stage, allocator, plan, monitor := Monitor(state, allocator, stage, plan.rounds))
    model = shift_privately(state, grown.model, allocator, _SHIFTS)
    return TrainedOnTrees(model, monitor.rounds, plan.rounds, grown=grown)


def _weights(class_rows: np.ndarray) -> np.ndarray:
    return np.minimum((np.median(class_rows) / class_rows) ** _THINNING, 1)


def grow_privately(
    state: RunState, stage: str, allocator: BudgetAllocator, plan: Plan, monitor: Monitor | None = None
) -> Grown:
    """A retraining goes on from the earlier trees, less their splits on the features that are gone."""
    federation, survey, distribution = state.federation, state.survey, state.distribution(state.features)
    odds, depth = federation.settled_array(_merits(distribution)), state.settings.depth
    rng = np.random.default_rng([state.settings.training_seed, len(state.features)])
    question = NoisedLeaves(
        training=stage,
        features=state.features,
        classes=survey.classes,
        bins=distribution.bins,
        class_weights=federation.settled_array(_weights(survey.class_rows)),
        shortest=_SHORTEST,
        splits=_draw(odds, depth, rng),
        latest=None,
        before="",
        after="",
        **allocator.allot("training", plan.share, count=plan.rounds),
    )
    grown, hessians = _inherited(state)

    def with_all_trees(asked: Release) -> Release:
        return asked.replace(before="", latest=ObliviousTrees.join(grown) if grown else None)

    for index in range(plan.rounds):
        if monitor and grown:
            monitor.watch(index, partial(_model, question, grown))
        latest = grown[-1] if grown else None
        after = hashlib.sha256((question.after + latest.fingerprint()).encode()).hexdigest() if latest else ""
        question = question.replace(splits=_draw(odds, depth, rng), latest=latest, before=question.after, after=after)
        totals, deviation = allocator.total(question, _QUORUM, with_all_trees)
        hessians.append(totals["sums"][:, :, 1].clip(0) + _DAMPING * deviation)
        rate = plan.learning_rate * (1 - _DECAY * index / plan.rounds)
        steps = rate * (totals["sums"][:, :, 0] / hessians[-1]).clip(-_MAX_STEP, _MAX_STEP)
        grown.append(ObliviousTrees(**dict(question.splits), values=steps.astype(np.float32)))
    return Grown(_model(question, grown), np.concatenate(hessians))


def _inherited(state: RunState) -> tuple[list[ObliviousTrees], list[np.ndarray]]:
    if not (isinstance(state.previous, TrainedOnTrees) and (earlier := state.previous.grown)):
        return [], []
    trees, kept = earlier.model.start.oblivious, list(map(earlier.model.features.index, state.features))
    assert trees
    return [state.federation.settled(trees.restricted(kept, earlier.hessians))], [earlier.hessians]


def _merits(distribution: Distribution) -> np.ndarray:
    """[features, thresholds], summing to 1: how much the classes differ in the share of their rows below each."""
    rows, sizes = distribution.class_rows, distribution.bins.sizes
    below = distribution.counts[:, :, :MISSING].cumsum(axis=2) / rows[:, None, None]
    weights = rows**_MERIT_WEIGHT
    spread = np.average((below - np.average(below, axis=0, weights=weights)) ** 2, axis=0, weights=weights) ** 0.5
    merits = (spread + 1e-9) * (np.arange(MISSING) < sizes[:, None]) / np.sqrt(sizes)[:, None]
    return merits / merits.sum()


def _draw(odds: np.ndarray, depth: int, rng: np.random.Generator) -> Splits:
    columns, thresholds = np.divmod(rng.choice(odds.size, (_TREES, depth), p=odds.ravel()), odds.shape[1])
    return Splits(columns=columns.astype(np.int32), thresholds=thresholds.astype(np.uint8))


def _model(question: NoisedLeaves, grown: list[ObliviousTrees]) -> BoostedTrees:
    zeros = np.zeros(len(question.classes))
    return BoostedTrees(
        features=question.features,
        classes=question.classes,
        bins=question.bins,
        start=Start(intercepts=zeros, oblivious=ObliviousTrees.join(grown)),
        trees=Trees.stumps(len(zeros)),
        offsets=zeros,
    )
