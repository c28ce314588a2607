"""A site's part in growing trees: sums over its binned rows."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd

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
from fedsharc.models.trees.loops import add_leaf_values, count_classes
from fedsharc.models.trees.nodes import Trees
from fedsharc.models.trees.partition import Cells, Columns, Partition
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

    return site.keep(f"binned {part}", binning.cache_key, prepare)


@handles(GrowForest)
def grow_forest(site: Site, question: GrowForest) -> Arrays:
    rows, growing, binning = binned(site, question.binning, "train"), question.growing, question.binning

    def bag() -> np.ndarray:
        copies = np.ones((len(growing.roots), len(rows.codes)), np.uint8)
        hashes = np.append(site.rows.train.hashes, np.arange(len(rows.codes) - rows.real, dtype=np.uint64))
        for tree in range(len(copies)) if question.is_bagged else ():
            copies[tree] = np.searchsorted(_POISSON, uniform_from_hash(hashes, _BAGGING_SALT, binning.seed, tree))
        return copies

    copies = site.keep("copies", (binning.cache_key, len(growing.roots), question.is_bagged), bag)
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
class _Scored:
    """Rows with their scores after some rounds. It is only a cache: the site's memory holds the trees."""

    rows: BinnedRows
    scores: np.ndarray
    link: Link
    statistics: np.ndarray
    loss: int = 0
    rounds: int = -1
    under_way: tuple[Partition, Cells] | None = None

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.rows.codes)

    def add(self, trees: Trees) -> None:
        if self.under_way and self.under_way[0].can_follow(trees):
            self.under_way[0].follow(trees).add_leaf_values(self.scores)
        else:
            add_leaf_values(self.scores, self.rows.codes, trees.roots, trees.splits, trees.value)
        self.under_way = None

    def histograms(self, question: GrowLevel) -> np.ndarray:
        if question.opens_round or not (self.under_way and self.under_way[0].can_follow(question.growing)):
            cells = Cells(self.columns, question.columns, question.starts)
            self.under_way = Partition(self.columns, len(self.statistics)), cells
        partition, cells = self.under_way
        return partition.follow(question.growing).histograms(question.asked, cells, self.statistics)


@handles(GrowLevel)
def grow_level(site: Site, question: GrowLevel) -> Arrays:
    """Each of the site's threads has a shard of its rows. The sums are exact, so their number changes nothing."""
    shards = max(min(site.hardware.threads, len(site.rows.train) // _SHARD_ROWS), 1)
    if question.start:
        stores.save(site.memory, f"{question.training} start", question.start)
        binned(site, question.binning, "train")  # here, so that the threads need not each do it
    for index, trees in enumerate(question.finished, question.round - len(question.finished)):
        site.memory[f"{question.training} {index}"] = dict(trees)

    def shard_sums(shard: int) -> tuple[np.ndarray, int]:
        train = _scored(site, question, "train", shard, shards)
        return train.histograms(question), train.loss

    histograms, losses = zip(*map_at_once(shard_sums, range(shards)), strict=True)
    reply = {"histograms": reduce(iadd, histograms)}
    if not question.opens_round:
        return reply
    validation = _scored(site, question, "monitored")
    predicted = site.class_indices(question.binning.classes)[validation.link.logits(validation.scores).argmax(axis=1)]
    return reply | {
        "validation_confusion": count_confusion(site.rows.monitored.labels, predicted, question.classes),
        "losses": np.array([sum(losses), validation.loss]),
    }


def _scored(site: Site, question: GrowLevel, part: Part, shard: int = 0, shards: int = 1) -> _Scored:
    def begin() -> _Scored:
        if not (start := stores.load(site.memory, f"{question.training} start", Start)):
            raise BehindError("it lacks the scores from which the trees start")
        rows = binned(site, question.binning, part).shard(shard, shards)
        return _Scored(rows, start.scores(rows.codes), start.link, statistics=np.empty(0))

    kept_as, key = f"scored {part} {shard}", (question.training, shards)
    if question.start or site.keep(kept_as, key, begin).rounds > question.round:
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
            scored.scores, scored.rows.labels, question.class_weights, question.step
        )
        scored.statistics[:, scored.rows.real :, 0] = 0
        scored.rounds = question.round
    return scored
