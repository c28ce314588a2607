"""The coordinator adds trees from synthetic samples alone, towards a teacher's probabilities. It costs no exchange."""

from functools import partial

import numpy as np
from scipy.special import softmax

from fedsharc.features.mixtures import Mixtures
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.models.trees.level_wise import Limits, grow
from fedsharc.models.trees.nodes import UNIT, Trees, bin_starts
from fedsharc.server.training.trainer import Teacher, synthetic_mix
from fedsharc.shared.settings import Settings

_ROWS, _ROUNDS = 40_000, 30
_RATE, _MAX_STEP = 0.5, 3.0
_L2, _MIN_GAIN = 1.0, 1.0


def teach_trees(model: BoostedTrees, mixtures: Mixtures, settings: Settings, teacher: Teacher) -> BoostedTrees:
    from fedsharc.models.trees.partition import Cells, Columns, Partition  # it loads Numba

    class_rows = np.ceil(_ROWS * synthetic_mix(mixtures, settings)).astype(int).tolist()
    values, labels = mixtures.draw(class_rows, np.random.default_rng(settings.training_seed))
    targets, codes, classes = teacher(values, labels), model.bins.codes(values), len(model.classes)
    columns, starts = np.arange(len(model.features)), bin_starts(model.bins.sizes)
    cells = Cells(rows := Columns(codes), columns, starts)
    scores, rounds = model.scores(codes) + model.offsets, [model.trees]

    def histograms(statistics: np.ndarray, partition: Partition, growing: Trees, asked: np.ndarray) -> np.ndarray:
        return partition.follow(growing).histograms(asked, cells, statistics)

    for _ in range(_ROUNDS):
        said, stumps = softmax(scores, axis=1).T, Trees.stumps(classes)
        statistics = np.stack([np.ones_like(said), UNIT * said * (1 - said), UNIT * (targets.T - said)], axis=2)
        ask = partial(
            histograms, np.ascontiguousarray(statistics.round(), np.int64), sorted_rows := Partition(rows, classes)
        )
        trees = grow(ask(stumps, stumps.roots), ask, columns, starts, Limits(settings.depth, _L2, _MIN_GAIN))
        rounds.append(trees.replace(value=(_RATE * trees.value.clip(-_MAX_STEP, _MAX_STEP)).astype(np.float32)))
        sorted_rows.follow(rounds[-1]).add_leaf_values(scores)
    return model.replace(trees=Trees.join(rounds))
