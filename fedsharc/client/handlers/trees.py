"""A site's part in growing trees: sums over its binned rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from fedsharc.client import stores
from fedsharc.client.handlers import handles
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import BehindError
from fedsharc.core.parallel import map_at_once
from fedsharc.core.records import Arrays
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.split import Part
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.newton import hessian, loss_and_gradient
from fedsharc.models.trees.binned_rows import BinnedRows, Binning
from fedsharc.models.trees.boosting import Start
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.loops import (
    add_from_reached,
    count_classes,
    fill_histograms,
    fill_root_histograms,
    find_cells,
)
from fedsharc.models.trees.losses import round_statistics
from fedsharc.models.trees.nodes import Trees
from fedsharc.shared.messages.trees import GrowForest, GrowLevel, LinearStep

_BAGGING_SALT = 7
_POISSON = np.cumsum(np.exp(-1) / scipy.special.factorial(np.arange(10)))
_LINEAR_BATCH = 2**13
_SHARD_ROWS = 5000  # at least; fewer would not pay for a thread


def binned(site: Site, binning: Binning, part: Part) -> BinnedRows:
    def prepare() -> BinnedRows:
        codes = binning.bins.codes(site.values(part, binning.features))
        rows = BinnedRows(codes, site.labels(part, binning.classes), len(codes))
        return rows.oversampled(binning, int(site.rng(binning.seed).integers(2**31))) if part == "train" else rows

    return site.keep(f"binned {part}", binning.fingerprint(), prepare)


@handles(GrowForest)
def grow_forest(site: Site, question: GrowForest) -> Arrays:
    rows, growing, binning = binned(site, question.binning, "train"), question.growing, question.binning

    def bag() -> np.ndarray:
        copies = np.ones((len(growing.roots), len(rows.codes)), np.uint8)
        hashes = np.append(site.rows.train.hashes, np.arange(len(rows.codes) - rows.real, dtype=np.uint64))
        for tree in range(len(copies)) if question.is_bagged else ():
            copies[tree] = np.searchsorted(_POISSON, uniform_from_hash(hashes, _BAGGING_SALT, binning.seed, tree))
        return copies

    copies = site.keep("copies", (binning.fingerprint(), len(growing.roots), question.is_bagged), bag)
    leaves = growing.roots, growing.splits, question.asked, question.columns, question.starts
    return {"counts": count_classes(rows.codes, rows.labels, rows.real, copies, *leaves, len(binning.classes))}


@handles(LinearStep)
def linear_sums(site: Site, question: LinearStep) -> Arrays:
    rows, layer, totals = binned(site, question.binning, "train"), question.linear.layer, sums.zeros(question.reply)
    for first in range(0, len(rows.codes), _LINEAR_BATCH):
        batch = slice(first, first + _LINEAR_BATCH)
        inputs, weights = question.linear.inputs(rows.codes[batch]), question.class_weights[rows.labels[batch]]
        found = *loss_and_gradient(layer, inputs, rows.labels[batch], weights), hessian(layer, inputs, weights)
        for total, part in zip(totals.values(), found, strict=True):
            total += part
    return totals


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


@handles(GrowLevel)
def grow_level(site: Site, question: GrowLevel) -> Arrays:
    """Each of the site's threads has a shard of its rows. The sums are exact, so their number changes nothing."""
    shards = max(min(site.hardware.threads, len(site.rows.train) // _SHARD_ROWS), 1)
    if question.start:
        stores.save(site.memory, f"{question.training} start", question.start)
    if shards > 1:
        binned(site, question.binning, "train")  # once, and not by each thread
    for index, trees in enumerate(question.finished, question.round - len(question.finished)):
        site.memory[f"{question.training} {index}"] = trees.pack()[1]
    expected = question.reply
    found = map_at_once(partial(_shard_sums, site, question, expected["histograms"].shape, shards), range(shards))
    (histograms, loss), reply = (
        found[0],
        {"losses": np.zeros(2, int), "validation_confusion": np.zeros(expected["validation_confusion"].shape, int)},
    )
    for more, more_loss in found[1:]:
        histograms, loss = np.add(histograms, more, out=histograms), loss + more_loss
    if question.opens_round:
        validation = _scored(site, question, "monitored")
        predicted = site.class_indices(question.binning.classes)[
            validation.link.logits(validation.scores).argmax(axis=1)
        ]
        reply["validation_confusion"] = count_confusion(site.rows.monitored.labels, predicted, question.classes)
        reply["losses"] = np.array([loss, validation.loss])
    return reply | {"histograms": histograms}


def _shard_sums(
    site: Site, question: GrowLevel, shape: tuple[int, ...], shards: int, shard: int
) -> tuple[np.ndarray, int]:
    """Its histograms and its loss."""
    train, growing = _scored(site, question, "train", shard, shards), question.growing
    histograms, codes = np.zeros(shape, np.int64), train.rows.codes
    if question.opens_round or not (train.under_way and growing.extend(train.under_way.trees)):
        cells = find_cells(codes, question.columns, question.starts)
        train.under_way = _Round(cells, growing.at_roots(len(codes)), growing)
    cells, reached, train.under_way.trees = train.under_way.cells, train.under_way.reached, growing
    if question.opens_round:
        fill_root_histograms(histograms, train.statistics, cells)
    else:
        fill_histograms(histograms, codes, train.statistics, reached, growing.splits, question.asked, cells)
    return histograms, train.loss


def _scored(site: Site, question: GrowLevel, part: Part, shard: int = 0, shards: int = 1) -> _Scored:
    def begin() -> _Scored:
        if not (start := stores.load(site.memory, f"{question.training} start", Start)):
            raise BehindError("it lacks the scores from which the trees start")
        rows = binned(site, question.binning, part).shard(shard, shards)
        return _Scored(rows, start.scores(rows.codes), start.link, statistics=np.empty(0))

    kept_as, key = f"scored {part} {shard}", (question.training, shards)
    if site.keep(kept_as, key, begin).rounds > (-1 if question.start else question.round):
        site.forget(kept_as)
    scored = site.keep(kept_as, key, begin)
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
        round_statistics(scored.statistics, question.step)
        scored.rounds = question.round
    return scored
