"""A site's part in boosting: histograms of its rows' gradients."""

from dataclasses import dataclass

import numpy as np

from fedsharc.client import stores
from fedsharc.client.handlers.binned_sums import binned
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.records import Arrays
from fedsharc.data.split import Part
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.trees.binned_rows import BinnedRows
from fedsharc.models.trees.boosting import Start
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.loops import add_from_reached, fill_histograms, fill_root_histograms, find_cells
from fedsharc.models.trees.nodes import Trees
from fedsharc.shared.messages import GrowLevel


class BehindError(RunError):
    """The site restarted or joined late, and needs the start and all the finished trees."""


@dataclass
class _Round:
    """How far the rows have come down the growing trees."""

    cells: np.ndarray
    reached: np.ndarray
    trees: Trees


@dataclass
class _Scored:
    """Rows with their scores after some rounds. It is only a cache: the site's memory holds the trees."""

    rows: BinnedRows
    scores: np.ndarray
    link: Link
    statistics: np.ndarray
    loss: int = 0
    rounds: int = -1
    under_way: _Round | None = None

    def add(self, trees: Trees) -> None:
        # A round that was taken back may have ended in other trees than those that this site saw.
        is_known = self.under_way and trees.extend(self.under_way.trees)
        reached = self.under_way.reached if self.under_way and is_known else trees.at_roots(len(self.scores))
        add_from_reached(self.scores, self.rows.codes, reached, trees.splits, trees.value)
        self.under_way = None


def grow_level(site: Site, question: GrowLevel) -> Arrays:
    if question.start:
        stores.save(site.memory, f"{question.training} start", question.start)
        for slot in ("scored train", "scored monitored"):
            site.forget(slot)
    for index, trees in enumerate(question.finished, question.round - len(question.finished)):
        site.memory[f"{question.training} {index}"] = trees.pack()[1]
    train, growing = _scored(site, question, "train"), question.growing
    reply, codes = sums.zeros(question.reply, np.int64), train.rows.codes
    if question.opens_round or not (train.under_way and growing.extend(train.under_way.trees)):
        cells = find_cells(codes, question.columns, question.starts)
        train.under_way = _Round(cells, growing.at_roots(len(codes)), growing)
    cells, reached, train.under_way.trees = train.under_way.cells, train.under_way.reached, growing
    if not question.opens_round:
        fill_histograms(reply["histograms"], codes, train.statistics, reached, growing.splits, question.asked, cells)
    else:
        fill_root_histograms(reply["histograms"], train.statistics, cells)
        validation = _scored(site, question, "monitored")
        predicted = site.class_indices(question.binning.classes)[
            validation.link.logits(validation.scores).argmax(axis=1)
        ]
        reply["validation_confusion"] = count_confusion(site.rows.monitored.labels, predicted, question.classes)
        reply["losses"] = np.array([train.loss, validation.loss])
    return reply


def _scored(site: Site, question: GrowLevel, part: Part) -> _Scored:
    def begin() -> _Scored:
        if not (start := stores.load(site.memory, f"{question.training} start", Start)):
            raise BehindError("it lacks the scores from which the trees start")
        rows = binned(site, question.binning, part)
        return _Scored(rows, start.scores(rows.codes), start.link, statistics=np.empty(0))

    scored = site.keep(f"scored {part}", question.training, begin)
    if scored.rounds > question.round:
        site.forget(f"scored {part}")
        return _scored(site, question, part)
    if scored.rounds < question.round:
        # Those in the question need not be read back from memory.
        brought = dict(enumerate(question.finished, question.round - len(question.finished)))
        unscored = {index: f"{question.training} {index}" for index in range(max(scored.rounds, 0), question.round)}
        if not all(slot in site.memory for slot in unscored.values()):
            raise BehindError("it lacks the trees of earlier rounds")
        for trees in (brought.get(index) or Trees(**site.memory[slot]) for index, slot in unscored.items()):
            scored.add(trees)
        scored.statistics, scored.loss = scored.link.statistics(
            scored.scores, scored.rows.labels, question.class_weights
        )
        scored.statistics[:, scored.rows.real :, 0] = 0
        scored.rounds = question.round
    return scored
