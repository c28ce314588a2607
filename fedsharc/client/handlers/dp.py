"""The sums of a private run, before their noise. Each moves by at most its question's sensitivity with one row."""

from dataclasses import dataclass

import numpy as np

from fedsharc.client.handlers import handles
from fedsharc.client.handlers.evaluation import shifted_confusions
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import BehindError
from fedsharc.core.records import Arrays
from fedsharc.data.split import Rows
from fedsharc.evaluation.shap_values import shap_sums
from fedsharc.features.histograms import MISSING, count_cells
from fedsharc.models.neural.descent import Examples
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum
from fedsharc.models.neural.runtime import load_module
from fedsharc.privacy import noise
from fedsharc.shared.messages.dp import (
    NoisedAlarms,
    NoisedCells,
    NoisedConfusions,
    NoisedCorrelations,
    NoisedCounts,
    NoisedExplanation,
    NoisedGradient,
    NoisedHistograms,
    NoisedLeaves,
)

_BATCH = 2**16


handles(NoisedConfusions)(shifted_confusions)


@handles(NoisedCounts)
def _counts(site: Site, question: NoisedCounts, *parts: Rows) -> Arrays:
    return {"rows": np.stack([np.bincount(rows.labels, minlength=question.classes) for rows in parts])}


@handles(NoisedCells)
def _cells(site: Site, question: NoisedCells, rows: Rows) -> Arrays:
    return {"counts": count_cells(rows.values, np.zeros(len(rows), int), 1, question.grid)[0]}


@handles(NoisedHistograms)
def _histograms(site: Site, question: NoisedHistograms, rows: Rows) -> Arrays:
    counts = sums.zeros(question.reply)["counts"]
    classes, columns, bins = counts.shape
    for start in range(0, len(rows), _BATCH):
        values, labels = _of_model(site, rows.take(slice(start, start + _BATCH)), site.columns, question.classes)
        codes = question.bins.codes(values)
        cells = (labels[:, None] * columns + np.arange(columns)) * bins + np.where(codes == MISSING, bins - 1, codes)
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(classes, columns, bins)
    return {"counts": counts}


@handles(NoisedCorrelations)
def _correlations(site: Site, question: NoisedCorrelations, rows: Rows) -> Arrays:
    products, (_, features, bins) = sums.zeros(question.reply)["products"], question.z_scores.shape
    for start in range(0, len(rows), _BATCH):
        values, labels = _of_model(site, rows.take(slice(start, start + _BATCH)), question.features, question.classes)
        codes = np.minimum(question.bins.codes(values), bins - 1)
        scores = question.z_scores[labels[:, None], np.arange(features), codes].astype(np.float64)
        scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1)
        for label, own in enumerate(products):
            own += scores[labels == label].T @ scores[labels == label]
    return {"products": products}


@handles(NoisedGradient)
def _gradient(site: Site, question: NoisedGradient, rows: Rows) -> Arrays:
    network = question.network
    values, labels = _thinned(*_of_model(site, rows, network.features, network.classes), question.thinning)
    examples = Examples.on(site.hardware, network.encoding.apply(values), labels)
    module, offsets = load_module(network, site.hardware), question.logit_offsets
    return {"gradient": clipped_gradient_sum(module, examples, offsets, question.focal_gamma, question.clip_norm)}


@dataclass
class _Scored:
    rows: Rows
    codes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    model: str = ""


@handles(NoisedLeaves)
def _leaves(site: Site, question: NoisedLeaves, rows: Rows) -> Arrays:
    from fedsharc.models.trees.oblivious_loops import bounded_leaf_sums

    def begin() -> _Scored:
        values, labels = _of_model(site, rows, question.features, question.classes)
        return _Scored(rows, question.bins.codes(values), labels, np.zeros((len(labels), len(question.classes))))

    # The cache holds on to the rows, so no others can take their identity.
    scored = site.keep(
        "private scores", (id(rows), question.features, question.classes, question.bins.cache_key), begin
    )
    if scored.model != question.after:
        if not question.before:
            scored.scores[:] = 0
        elif scored.model != question.before:
            raise BehindError("it lacks the trees of earlier rounds")
        if question.latest:
            question.latest.add_to(scored.scores, scored.codes)
        scored.model = question.after
    splits, weights = question.splits, question.class_weights.astype(np.float64)
    return {
        "sums": bounded_leaf_sums(
            scored.scores, scored.codes, scored.labels, weights, splits.columns, splits.thresholds, question.shortest
        )
    }


@handles(NoisedAlarms)
def _alarms(site: Site, question: NoisedAlarms, rows: Rows) -> Arrays:
    model, counts = question.model, np.zeros(len(question.edges) + 1)
    for start in range(0, len(rows), _BATCH):
        values, _ = _of_model(site, rows.take(slice(start, start + _BATCH)), model.features, (question.benign,))
        scores = model.probabilities(values, site.hardware)[:, model.classes.index(question.benign)]
        counts += np.bincount((scores[:, None] >= question.edges).sum(axis=1), minlength=len(counts))
    return {"rows": counts}


@handles(NoisedExplanation)
def _explanation(site: Site, question: NoisedExplanation, rows: Rows) -> Arrays:
    model = question.model
    values, labels = _thinned(*_of_model(site, rows, model.features, model.classes), question.thinning)
    seeds = (noise.uniform(len(labels)) * 2**52).astype(int).tolist()
    shap_values = model.shap_values(values, question.background, seeds, site.hardware)
    return shap_sums(np.nan_to_num(shap_values, posinf=0, neginf=0), labels, clip_norm=1)


def _thinned(values: np.ndarray, labels: np.ndarray, thinning: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A lower rate only adds privacy, so the ledger is charged for the full one."""
    kept = noise.uniform(len(labels)) < np.array(thinning)[labels]
    return values[kept], labels[kept]


def _of_model(
    site: Site, rows: Rows, features: tuple[str, ...], classes: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Values and labels of the rows whose class the model has. A noised count may have hidden a class that is there."""
    labels = np.array([classes.index(name) if name in classes else -1 for name in site.classes])[rows.labels]
    return rows.values[labels >= 0][:, [site.columns.index(name) for name in features]], labels[labels >= 0]
