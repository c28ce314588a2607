"""A site's part in boosting: histograms of its rows' gradients."""

from dataclasses import dataclass

import numpy as np

from fedsharc.client.site import Site
from fedsharc.shared import sums
from fedsharc.shared.data.split import Part
from fedsharc.shared.errors import RunError
from fedsharc.shared.messages import GrowLevel
from fedsharc.shared.metrics import count_confusion
from fedsharc.shared.records import Arrays
from fedsharc.shared.trees.loops import add_leaf_values, fill_histograms, softmax_statistics
from fedsharc.shared.trees.nodes import Trees


class BehindError(RunError):
    """The site restarted or joined late, and needs all the finished trees."""


@dataclass
class _Scored:
    """Rows with their logits after some rounds. It is only a cache: the site's memory holds the trees."""

    codes: np.ndarray
    labels: np.ndarray
    logits: np.ndarray
    statistics: np.ndarray
    loss: int = 0
    rounds: int = -1


def grow_level(site: Site, question: GrowLevel) -> Arrays:
    for index, trees in enumerate(question.finished, question.round - len(question.finished)):
        site.memory[f"{question.training} {index}"] = trees.pack()[1]
    train, growing = _scored(site, question, "train"), question.growing
    reply = sums.zeros(question.reply, np.int64)
    reply["histograms"] = fill_histograms(
        train.codes, train.statistics, growing.roots, growing.splits, question.asked, question.columns, question.starts
    )
    if question.opens_round:
        validation = _scored(site, question, "monitored")
        predicted = site.class_indices(question.model_classes)[validation.logits.argmax(axis=1)]
        reply["validation_confusion"] = count_confusion(site.rows.monitored.labels, predicted, question.classes)
        reply["losses"] = np.array([train.loss, validation.loss])
    return reply


def _scored(site: Site, question: GrowLevel, part: Part) -> _Scored:
    def start() -> _Scored:
        codes = question.bins.codes(site.values(part, question.features))
        logits = np.tile(question.intercepts, (len(codes), 1))
        return _Scored(codes, site.labels(part, question.model_classes), logits, statistics=np.empty(0))

    scored = site.keep(f"scored {part}", question.training, start)
    if scored.rounds > question.round:
        site.forget(f"scored {part}")
        return _scored(site, question, part)
    if scored.rounds < question.round:
        unscored = [f"{question.training} {index}" for index in range(max(scored.rounds, 0), question.round)]
        if not all(slot in site.memory for slot in unscored):
            raise BehindError("it lacks the trees of earlier rounds")
        for trees in (Trees(**site.memory[slot]) for slot in unscored):
            add_leaf_values(scored.logits, scored.codes, trees.roots, trees.splits, trees.value)
        scored.statistics, scored.loss = softmax_statistics(scored.logits, scored.labels, question.class_weights)
        scored.rounds = question.round
    return scored
