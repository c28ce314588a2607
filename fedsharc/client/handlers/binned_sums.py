"""The sums over a site's binned rows that need no earlier round: for a forest, and for a linear start."""

import numpy as np
import scipy

from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.records import Arrays
from fedsharc.data.row_hashes import uniform_from_hash
from fedsharc.data.split import Part
from fedsharc.models.newton import hessian, loss_and_gradient
from fedsharc.models.trees.binned_rows import BinnedRows, Binning
from fedsharc.models.trees.loops import count_classes
from fedsharc.shared.messages import GrowForest, LinearStep

_BAGGING_SALT = 7
_POISSON = np.cumsum(np.exp(-1) / scipy.special.factorial(np.arange(10)))
_LINEAR_BATCH = 2**13


def binned(site: Site, binning: Binning, part: Part) -> BinnedRows:
    def prepare() -> BinnedRows:
        codes = binning.bins.codes(site.values(part, binning.features))
        rows = BinnedRows(codes, site.labels(part, binning.classes), len(codes))
        return rows.oversampled(binning, int(site.rng(binning.seed).integers(2**31))) if part == "train" else rows

    return site.keep(f"binned {part}", binning.fingerprint(), prepare)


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


def linear_sums(site: Site, question: LinearStep) -> Arrays:
    rows, layer, totals = binned(site, question.binning, "train"), question.linear.layer, sums.zeros(question.reply)
    for first in range(0, len(rows.codes), _LINEAR_BATCH):
        batch = slice(first, first + _LINEAR_BATCH)
        inputs, weights = question.linear.inputs(rows.codes[batch]), question.class_weights[rows.labels[batch]]
        found = *loss_and_gradient(layer, inputs, rows.labels[batch], weights), hessian(layer, inputs, weights)
        for total, part in zip(totals.values(), found, strict=True):
            total += part
    return totals
