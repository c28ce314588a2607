"""How a site answers each question."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedsharc.client.network_training import train_network
from fedsharc.client.site import Site
from fedsharc.shared import messages, sums
from fedsharc.shared.data.rows import uniform_from_hash
from fedsharc.shared.data.split import PARTS, Part
from fedsharc.shared.histograms import count_cells
from fedsharc.shared.metrics import count_confusion, tally
from fedsharc.shared.models.model import Model
from fedsharc.shared.records import Arrays
from fedsharc.shared.selection.ballot import cast_ballot
from fedsharc.shared.version import __version__

_EXPLAIN_SALT = 1


def greet(site: Site) -> messages.Greeting:
    return messages.Greeting(
        site=site.name,
        version=__version__,
        layout=site.layout,
        columns=site.columns,
        classes=site.classes,
        hardware=site.hardware,
    )


def answer(site: Site, question: messages.Question) -> Arrays:
    """The reply, checked and in fixed point."""
    # OpenMP counts threads for each calling thread, and an engine may call from a new one.
    torch.set_num_threads(site.hardware.threads)
    return sums.encode(question.reply, _ANSWERS[type(question)](site, question))


def _census(site: Site, question: messages.Census) -> Arrays:
    # Compared as bits, so that two missing values are equal.
    bits = site.rows.train.values.view(np.uint32)
    return {
        "rows": np.stack([np.bincount(site.rows[part].labels, minlength=question.classes) for part in PARTS]),
        "differences": np.stack([(bits != column[:, None]).sum(axis=0) for column in bits.T]),
    }


def _histograms(site: Site, question: messages.Histograms) -> Arrays:
    rows = site.rows.train
    return {"counts": count_cells(rows.values, rows.labels, question.classes, question.grid)}


def _moments(site: Site, question: messages.Moments) -> Arrays:
    scaled = (site.rows.train.values - question.centre) / question.radius
    return {
        "rows": np.isfinite(scaled).sum(axis=0),
        "sum": np.nansum(scaled, axis=0),
        "squares": np.nansum(scaled**2, axis=0),
    }


def _vote(site: Site, question: messages.Vote) -> Arrays:
    codes = question.bins.codes(site.values("train", question.features))
    labels, classes = site.labels("train", question.classes), len(question.classes)
    ballot = cast_ballot(codes, labels, classes, question.boruta_alpha, site.rng(question.seed))
    return {
        "weighted_shares": ballot.shares * np.bincount(labels, minlength=classes)[:, None],
        "voters": ballot.voted,
        "confirmations": ballot.confirmed,
        "abstained": np.array([not ballot.voted.any()]),
    }


def _explain(site: Site, question: messages.Explain) -> Arrays:
    model, totals = question.model, sums.zeros(question.reply)
    labels, hashes = site.labels("train", model.classes), site.rows.train.hashes
    # Sampled and seeded by hash, so that the totals do not depend on which site holds a row.
    sample = uniform_from_hash(hashes, _EXPLAIN_SALT, question.seed) < np.array(question.sample_rates)[labels]
    labels, values = labels[sample], site.values("train", model.features)[sample]
    shap_values = model.shap_values(values, question.background, hashes[sample].tolist(), site.hardware)
    own = shap_values[np.arange(len(labels)), :, labels]
    np.add.at(totals["rows"], labels, 1)
    np.add.at(totals["absolute_all_outputs"], labels, np.abs(shap_values).mean(axis=2))
    np.add.at(totals["absolute_own_output"], labels, np.abs(own))
    np.add.at(totals["signed_own_output"], labels, own)
    return totals


def _evaluate(site: Site, question: messages.Evaluate) -> Arrays:
    return tally(site.rows[question.part].labels, _probabilities(site, question.model, question.part))


def _site_scores(site: Site, question: messages.SiteScores) -> Arrays:
    predicted = _probabilities(site, question.model, "test").argmax(axis=1)
    return {
        "training_rows": np.bincount(site.rows.train.labels, minlength=question.classes),
        "confusion": count_confusion(site.rows.test.labels, predicted, question.classes),
    }


def _probabilities(site: Site, model: Model, part: Part) -> np.ndarray:
    """[rows, the task's classes], with zeros for the classes that the model never saw."""
    probabilities = np.zeros((len(site.rows[part]), len(site.classes)), np.float32)
    known = model.probabilities(site.values(part, model.features), site.hardware)
    probabilities[:, site.class_indices(model.classes)] = known
    return probabilities


_ANSWERS: dict[type[messages.Question], Callable[[Site, Any], Arrays]] = {
    messages.Census: _census,
    messages.Histograms: _histograms,
    messages.Moments: _moments,
    messages.Vote: _vote,
    messages.TrainNetwork: lambda site, question: train_network([site], question)[0],
    messages.Explain: _explain,
    messages.Evaluate: _evaluate,
    messages.SiteScores: _site_scores,
}
