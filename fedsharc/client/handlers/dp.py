"""How a site answers in a private run. Each sum here moves by at most its question's sensitivity with one row."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedsharc.client.handlers.evaluation import shifted_confusions
from fedsharc.client.ledger import Ledger
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.core.records import Arrays
from fedsharc.data.categories import CODES
from fedsharc.data.rows import Rows
from fedsharc.data.split import PARTS, Split
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import MISSING, count_cells
from fedsharc.models.neural.descent import Examples
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum
from fedsharc.models.neural.runtime import load_module
from fedsharc.privacy import noise
from fedsharc.shared import messages

_BATCH = 2**16
_MISFIT = "the release does not fit its parts, classes or columns"


def release(site: Site, question: messages.Release, ledger: Ledger) -> Arrays:
    if (earlier := ledger.earlier_reply(question)) is not None:
        return earlier
    if ledger.lifetime:
        _try_on_made_up_rows(site, question)
    deviation = question.noise * question.sensitivity
    noised = {
        # Cut off, since an error for a value out of bounds would tell of it without a charge.
        name: (value + deviation * noise.gaussian(*value.shape)).clip(-MAX_ROWS, MAX_ROWS)
        for name, value in exact(site, question).items()
    }
    ledger.charge(question, reply := sums.encode(question.reply, noised))
    return reply


def exact(site: Site, question: messages.Release) -> Arrays:
    """Before the noise. The rows are chosen here alone, so that they are the ones that the ledger is charged for."""
    _check_fit(site, question)
    torch.set_num_threads(site.hardware.threads)
    samples = [site.rows[part] for part in question.parts]
    if question.sample_rate < 1:
        samples = [rows.take(noise.uniform(len(rows)) < question.sample_rate) for rows in samples]
    if isinstance(question, messages.NoisedCounts):
        return {"rows": np.stack([np.bincount(rows.labels, minlength=question.classes) for rows in samples])}
    return _SUMS[type(question)](site, question, samples[0])


def _try_on_made_up_rows(site: Site, question: messages.Release) -> None:
    """A question that some rows or some number of them would fail must fail whatever the site holds."""
    is_category, most = np.isin(site.columns, list(site.layout.categorical)), np.finfo(np.float32).max
    codes, numbers = np.array([[np.nan, 0, CODES - 1], [np.nan, -most, most]], np.float32)
    values = np.where(is_category, codes[:, None], numbers[:, None])
    labels = np.arange(len(site.classes)).repeat(len(values))
    rows = Rows(np.tile(values, (len(site.classes), 1)), labels, np.zeros(len(labels), np.uint64))
    whole = question.replace(sample_rate=1.0)
    if isinstance(question, messages.NoisedGradient | messages.NoisedExplanation):
        whole = whole.replace(thinning=(1.0,) * len(question.thinning))
    try:
        for tried in (rows, Rows.join([rows, rows]), rows.take(slice(0))):
            with np.errstate(all="ignore"):
                sums.encode(question.reply, exact(replace(site, rows=Split(tried, tried, tried)), whole))
    except Exception as error:
        raise RunError(_MISFIT) from error


def _check_fit(site: Site, question: messages.Release) -> None:
    """Before any row is read, since an error that depends on the rows would tell of them without noise."""
    fits = len(set(question.parts)) == len(question.parts) and set(question.parts) <= set(PARTS)
    if isinstance(question, messages.NoisedCounts | messages.NoisedConfusions):
        fits &= question.classes == len(site.classes)
    if isinstance(question, messages.NoisedCells):
        fits &= len(question.grid) == len(site.columns) and _rise(question.grid)
    if isinstance(question, messages.NoisedHistograms):
        fits &= len(question.bins.cuts) == len(site.columns) and question.bins.cuts.shape[1] < MISSING
        fits &= _rise(question.bins.cuts)
    network = getattr(question, "network", None) or getattr(question, "model", None)
    if network and isinstance(network.encoding, RankEncoding):
        fits &= _rise(network.encoding.bins.cuts)
    if isinstance(question, messages.NoisedGradient):
        fits &= len(question.thinning) == len(question.network.classes) == question.network.architecture.classes
    if isinstance(question, messages.NoisedExplanation):
        fits &= len(question.thinning) == len(question.model.classes) == question.model.architecture.classes
    if not fits:
        raise RunError(_MISFIT)


def _rise(edges: np.ndarray) -> bool:
    """NumPy starts each search where the last one ended, so on unsorted edges one row could move the others."""
    return edges.ndim == 2 and bool((edges[:, 1:] >= edges[:, :-1]).all())


def _cells(site: Site, question: messages.NoisedCells, rows: Rows) -> Arrays:
    return {"counts": count_cells(rows.values, np.zeros(len(rows), int), 1, question.grid)[0]}


def _histograms(site: Site, question: messages.NoisedHistograms, rows: Rows) -> Arrays:
    counts = sums.zeros(question.reply)["counts"]
    classes, columns, bins = counts.shape
    for start in range(0, len(rows), _BATCH):
        values, labels = _of_model(site, rows.take(slice(start, start + _BATCH)), site.columns, question.classes)
        codes = question.bins.codes(values)
        cells = (labels[:, None] * columns + np.arange(columns)) * bins + np.where(codes == MISSING, bins - 1, codes)
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(classes, columns, bins)
    return {"counts": counts}


def _gradient(site: Site, question: messages.NoisedGradient, rows: Rows) -> Arrays:
    network = question.network
    values, labels = _thinned(*_of_model(site, rows, network.features, network.classes), question.thinning)
    examples = Examples.on(site.hardware, network.encoding.apply(values), labels)
    module, offsets = load_module(network, site.hardware), question.logit_offsets
    return {"gradient": clipped_gradient_sum(module, examples, offsets, question.focal_gamma, question.clip_norm)}


def _explanation(site: Site, question: messages.NoisedExplanation, rows: Rows) -> Arrays:
    model, totals = question.model, sums.zeros(question.reply)
    values, labels = _thinned(*_of_model(site, rows, model.features, model.classes), question.thinning)
    seeds = (noise.uniform(len(labels)) * 2**52).astype(int).tolist()
    shap_values = np.nan_to_num(
        model.shap_values(values, question.background, seeds, site.hardware), posinf=0, neginf=0
    )
    own = shap_values[np.arange(len(labels)), :, labels]
    vectors = np.stack([np.abs(shap_values).mean(axis=2), np.abs(own), own])
    vectors /= np.maximum(np.linalg.norm(vectors, axis=(0, 2)), 1)[:, None]
    for total, vector in zip(totals.values(), vectors, strict=True):
        np.add.at(total, labels, vector)
    return totals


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


_SUMS: dict[type[messages.Release], Callable[[Site, Any, Rows], Arrays]] = {
    messages.NoisedCells: _cells,
    messages.NoisedHistograms: _histograms,
    messages.NoisedGradient: _gradient,
    messages.NoisedExplanation: _explanation,
    messages.NoisedConfusions: shifted_confusions,
}
