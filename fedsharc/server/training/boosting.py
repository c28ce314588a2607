"""Stages 3 and 5 for boosting, `hbb` and `residual`: a round grows a tree for each class, one exchange to a level."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.newton import minimise
from fedsharc.models.trees.binned_rows import Binning
from fedsharc.models.trees.boosting import BoostedTrees, Start
from fedsharc.models.trees.level_wise import Limits, grow
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.nodes import UNIT, Trees
from fedsharc.server.federation.federation import HEADROOM, Federation
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.forest import grow_forest, tree_inputs
from fedsharc.server.training.taught_trees import teach_trees
from fedsharc.server.training.trainer import RoundHistory, Trainer, Updater, adjust_logits, round_scores
from fedsharc.shared.messages.trees import GrowLevel, LinearStep
from fedsharc.shared.settings import Settings

_L2 = 1.0
MIN_GAIN = 0.6  # smaller gains cost a quarter of the bytes, and add nothing to the scores
_RETRAINING = 4  # a warm one takes the rounds divided by this
_LINEAR_STEPS = 8
_COARSEST_STEP = 2**8
_NEW_BINS, _KEPT = 16, 0.5
# Where a class is rare its Hessians are tiny, and a full Newton step would overshoot.
_MAX_STEP = 3.0


def train_boosting(state: RunState, stage: str) -> Trained:
    if not (state.previous and _retrains_warm(state.settings)):
        return _boost(state, None, stage)
    earlier = cast(BoostedTrees, state.previous.model).restricted(state.features)
    return _boost(
        replace(state, settings=state.settings.replace(rounds=_rounds(state.settings, False))), earlier, stage
    )


def _retrains_warm(settings: Settings) -> bool:
    """A forest or a linear model under the trees would still read the features that are gone."""
    return settings.warm_retrain and "start" not in settings.spec.variant


def _rounds(settings: Settings, is_first: bool) -> int:
    return settings.rounds if is_first or not _retrains_warm(settings) else max(settings.rounds // _RETRAINING, 1)


def _boost(state: RunState, earlier: BoostedTrees | None, stage: str) -> Trained:
    federation, survey, settings, features = state.federation, state.survey, state.settings, state.features
    rng, classes = np.random.default_rng(settings.training_seed), len(survey.classes)
    binning, weights, class_totals = tree_inputs(survey, settings, features)
    binning, weights = binning.replace(bins=earlier.bins) if earlier else binning, federation.settled_array(weights)
    fit_start: Any = {"forest": grow_forest, "linear": _fit_linear}.get(settings.spec.variant.get("start", ""))
    grown, history = list[Trees](), RoundHistory(federation)

    def total(asked: GrowLevel) -> Arrays:
        return federation.total(asked, catch_up=lambda: asked.replace(start=start, finished=tuple(grown)))

    with federation.stage(stage, settings.rounds * settings.depth + settings.shift_logits):
        first = fit_start(federation, settings, binning, weights) if fit_start else None
        start = Start.of(first, class_totals / class_totals.sum(), link_of(survey, settings))
        start = federation.settled(earlier.start.replace(trees=earlier.trees) if earlier else start)
        for index in range(settings.rounds):
            columns = rng.permutation(len(features))[: max(round(settings.feature_share * len(features)), 1)]
            question = GrowLevel(
                training=stage,
                classes=len(survey.task_classes),
                binning=binning,
                class_weights=weights,
                step=_step_for(int(survey.class_rows.sum())),
                round=index,
                start=None if index else start,
                finished=tuple(grown[-1:]),
                growing=Trees.stumps(classes),
                asked=np.arange(classes, dtype=np.int32),
                columns=np.sort(columns),
            )
            totals = total(question)
            training_loss, validation_loss = totals["losses"] / UNIT
            confusion = totals["validation_confusion"]
            scores = round_scores(index, training_loss / class_totals.sum(), validation_loss, confusion)
            history.add(scores)
            if history.has_stalled(settings.patience):
                break
            grown.append(_grow_round(total, question, totals["histograms"], settings))
        kept = max(history.rounds_to_keep(len(grown)) if settings.patience else len(grown), 1)
        model = boosted(binning, start.replace(trees=None), [*filter(None, [start.trees]), *grown[:kept]])
        return Trained(adjust_logits(state, model), history.rounds, kept)


def _step_for(rows: int) -> int:
    """The finest with which a histogram fits 32 bits, unless that is too coarse for a row's Hessian."""
    step = 2 ** (HEADROOM * rows * UNIT // 2**31).bit_length()
    return step if step <= _COARSEST_STEP else 1


def _widen(model: BoostedTrees, features: Sequence[str], state: RunState, mixtures: Mixtures | None) -> BoostedTrees:
    """The old trees are shrunk, since they fit the old rows too closely for new trees to gain much beside them.

    A new class may lie within one of the old bins, so each column then gets a few cuts from today's rows.
    """
    model = model.replace(trees=model.trees.replace(value=model.trees.value * np.float32(_KEPT)))
    if not mixtures:
        return model
    bins = model.bins.also_cut_at(mixtures.select(model.features).distribution.coarse_bins(_NEW_BINS))
    if features:
        bins = bins.beside(mixtures.select(features).distribution.coarse_bins(state.settings.tree_bins))
    return model.on_bins((*model.features, *features), bins)


def _rejoin(whole: BoostedTrees, trained: BoostedTrees) -> BoostedTrees:
    grown = trained.trees.roots[len(whole.trees.roots) // len(whole.classes) * len(trained.classes) :]
    added = trained.replace(trees=trained.trees.replace(roots=grown)).with_classes(whole.classes)
    intercepts = np.where(np.isin(whole.classes, trained.classes), added.start.intercepts, whole.start.intercepts)
    return whole.replace(start=Start(intercepts=intercepts), trees=Trees.join([whole.trees, added.trees]))


def link_of(survey: Survey, settings: Settings) -> Link:
    """A hierarchy takes a benign class and two attacks."""
    applies = settings.hierarchy and survey.layout.benign in survey.classes and len(survey.classes) > 2
    return Link(benign=survey.classes.index(survey.layout.benign) if applies else None)


def boosted(binning: Binning, start: Start, rounds: Sequence[Trees]) -> BoostedTrees:
    return BoostedTrees(
        features=binning.features,
        classes=binning.classes,
        bins=binning.bins,
        start=start,
        trees=Trees.join(rounds),
        offsets=np.zeros(len(binning.classes)),
    )


def _fit_linear(federation: Federation, settings: Settings, binning: Binning, weights: np.ndarray) -> Linear:
    linear = Linear(sizes=binning.bins.sizes, layer=np.zeros((len(binning.classes), len(binning.features) + 1)))

    def ask(layer: np.ndarray) -> Arrays:
        return federation.total(LinearStep(binning=binning, linear=linear.replace(layer=layer), class_weights=weights))

    return linear.replace(layer=minimise(ask, linear.layer, _L2, _LINEAR_STEPS, federation.settled_array))


def _grow_round(
    total: Callable[[GrowLevel], Arrays], question: GrowLevel, root_histograms: np.ndarray, settings: Settings
) -> Trees:
    def ask(growing: Trees, asked: np.ndarray) -> np.ndarray:
        return total(question.replace(start=None, finished=(), growing=growing, asked=asked))["histograms"]

    limits = Limits(settings.depth, _L2, MIN_GAIN, UNIT // question.step)
    trees = grow(root_histograms, ask, question.columns, question.starts, limits)
    # Friedman's factor: the classes' trees all step at once, though the logits have one degree of freedom less.
    rate = settings.learning_rate * (1 - 1 / len(trees.roots))
    return trees.replace(value=(rate * trees.value.clip(-_MAX_STEP, _MAX_STEP)).astype(np.float32))


trainer = Trainer(
    train_boosting,
    lambda settings, is_first: _rounds(settings, is_first) * settings.depth,
    lambda _: ["trees"],
    Updater(_widen, teach_trees, _boost, _rejoin),
)
