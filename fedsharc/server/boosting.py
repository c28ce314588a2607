"""Stages 3 and 5 for boosted trees: each round grows one tree for each class, one exchange to a level."""

from collections.abc import Callable, Sequence

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.server.training import History, Trained, adjust_logits, class_weights, round_scores
from fedsharc.shared.messages import GrowLevel
from fedsharc.shared.mixtures import Mixtures
from fedsharc.shared.models.boosting import BoostedTrees
from fedsharc.shared.models.model import Model
from fedsharc.shared.records import Arrays
from fedsharc.shared.settings import Settings
from fedsharc.shared.trees.grower import Limits, grow
from fedsharc.shared.trees.nodes import UNIT, Trees

_L2 = 1.0
_LEAST_GAIN = 0.1
# Where a class is rare its Hessians are tiny, and a full Newton step would overshoot.
_LARGEST_STEP = 3.0


def train_boosting(
    federation: Federation,
    survey: Survey,
    settings: Settings,
    features: Sequence[str],
    stage: str,
    mixtures: Mixtures | None = None,
    previous: Model | None = None,
) -> Trained:
    """Trees need no stand-ins, and a retraining starts afresh: the last two arguments are unused."""
    rng, classes = np.random.default_rng(settings.training_seed), len(survey.classes)
    weights = class_weights(survey.class_rows, settings.balance)
    question = GrowLevel(
        training=stage,
        classes=len(survey.task_classes),
        model_classes=survey.classes,
        features=tuple(features),
        bins=survey.distribution.select(survey.places(features)).coarse_bins(settings.tree_bins),
        intercepts=np.log(weights * survey.class_rows / survey.class_rows.sum()),
        class_weights=weights,
        round=0,
        finished=(),
        growing=Trees.stumps(classes),
        asked=np.arange(classes, dtype=np.int32),
        columns=np.arange(len(features)),
    )
    grown, history = list[Trees](), History()

    def total(asked: GrowLevel) -> Arrays:
        return federation.total(asked, catch_up=lambda: asked.replace(finished=tuple(grown)))

    with federation.stage(stage, settings.rounds * settings.depth + settings.shift_logits):
        for index in range(settings.rounds):
            columns = rng.permutation(len(features))[: max(round(settings.feature_share * len(features)), 1)]
            question = question.replace(round=index, finished=tuple(grown[-1:]), columns=np.sort(columns))
            totals = total(question)
            training_loss, validation_loss = totals["losses"] / UNIT
            confusion = totals["validation_confusion"]
            scores = round_scores(index, training_loss / survey.class_rows.sum(), validation_loss, confusion)
            history.add(scores, federation.minutes.last)
            if history.has_stalled(settings.patience):
                break
            grown.append(_grow_round(total, question, totals["histograms"], settings))
        kept = max(history.rounds_to_keep(len(grown)) if settings.patience else len(grown), 1)
        model = BoostedTrees(
            features=question.features,
            classes=survey.classes,
            bins=question.bins,
            intercepts=question.intercepts,
            trees=Trees.join(grown[:kept]),
        )
        return Trained(adjust_logits(federation, survey, settings, model), history.rounds, kept)


def _grow_round(
    total: Callable[[GrowLevel], Arrays], question: GrowLevel, root_histograms: np.ndarray, settings: Settings
) -> Trees:
    def ask(growing: Trees, asked: np.ndarray) -> np.ndarray:
        return total(question.replace(finished=(), growing=growing, asked=asked))["histograms"]

    trees = grow(root_histograms, ask, question.columns, question.starts, Limits(settings.depth, _L2, _LEAST_GAIN))
    # Friedman's factor: the classes' trees all step at once, though the logits have one degree of freedom less.
    rate = settings.learning_rate * (1 - 1 / len(trees.roots))
    return trees.replace(value=(rate * trees.value.clip(-_LARGEST_STEP, _LARGEST_STEP)).astype(np.float32))
