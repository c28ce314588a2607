"""How a site answers each question."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedsharc.client.handlers import evaluation
from fedsharc.client.handlers.binned_sums import grow_forest, linear_sums
from fedsharc.client.handlers.boosting import BehindError, grow_level
from fedsharc.client.handlers.dp import release
from fedsharc.client.handlers.last_layer import last_layer_sums
from fedsharc.client.handlers.network import gradient_sums, local_round
from fedsharc.client.ledger import Ledger
from fedsharc.client.secret_sample import SHARE
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.core.version import __version__
from fedsharc.data.categories import CODES
from fedsharc.data.split import PARTS
from fedsharc.features.histograms import count_cells
from fedsharc.features.mixtures import expect
from fedsharc.selection.ballot import cast_ballot
from fedsharc.shared import messages
from fedsharc.shared.envelope import Envelope

_EXPLAIN_SALT, _MIXTURE_SALT = 2, 3  # 0 and 1 make the split, and 5 the cap
_SYNTHETIC_SAMPLES = 300  # of each class


def reply_to(site: Site, question: messages.Question, ledger: Ledger) -> Envelope:
    """Not yet masked."""
    try:
        if isinstance(question, messages.Release):
            return Envelope(arrays=release(site, question, ledger))
        return Envelope(arrays=answer(site, question))
    except RunError as error:
        return Envelope(fault="behind" if isinstance(error, BehindError) else "failed", reason=str(error))


def greet(site: Site) -> messages.SiteInfo:
    return messages.SiteInfo(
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
    return sums.encode(question.reply, site.outgoing(_ANSWERS[type(question)](site, question)))


def _census(site: Site, question: messages.Census) -> Arrays:
    # Compared as bits, so that two missing values are equal.
    bits = site.rows.train.values.view(np.uint32)
    return {
        "rows": np.stack([np.bincount(site.rows[part].labels, minlength=question.classes) for part in PARTS]),
        "set_aside": np.broadcast_to(site.rows.set_aside, question.classes),
        "differences": np.stack([(bits != column[:, None]).sum(axis=0) for column in bits.T]),
    }


def _histograms(site: Site, question: messages.Histograms) -> Arrays:
    rows = site.rows.train.take(question.asked[site.rows.train.labels])
    return {"counts": count_cells(rows.values, rows.labels, len(question.asked), question.grid)}


def _categories(site: Site, question: messages.Categories) -> Arrays:
    asked = question.asked[site.rows.train.labels]
    codes = np.nan_to_num(site.values("train", question.columns)[asked], nan=CODES).astype(int)
    counts = sums.zeros(question.reply, np.int64)["counts"]
    np.add.at(counts, (site.rows.train.labels[asked, None], np.arange(len(question.columns)), codes), 1)
    return {"counts": counts}


def _moments(site: Site, question: messages.Moments) -> Arrays:
    scaled = (site.rows.train.values[question.asked[site.rows.train.labels]] - question.centre) / question.radius
    return {
        "rows": np.isfinite(scaled).sum(axis=0),
        "sum": np.nansum(scaled, axis=0),
        "squares": np.nansum(scaled**2, axis=0),
    }


def _mixture_step(site: Site, question: messages.MixtureStep) -> Arrays:
    # Of the very rows in the histograms, these sums would give away those of the sites that refuse them.
    share, salts = (SHARE, site.secret_sample.salts) if site.secret_sample else (1.0, ())
    rates = [share * rate for rate in question.sample_rates]
    sample = site.sample(question.classes, rates, _MIXTURE_SALT, *salts, at_least=site.fewest_rows)
    ranks = question.encoding.apply(site.values("train", question.features)[sample])
    labels, reply = site.labels("train", question.classes)[sample], sums.zeros(question.reply)
    for label, mixture in enumerate(question.by_class):
        if mixture:
            totals = expect(mixture, ranks[labels == label], site.fewest_rows)
            reply |= {f"{name} {label}": total for name, total in totals.items()}
    return reply


def _vote(site: Site, question: messages.Vote) -> Arrays:
    values, labels = site.values("train", question.features), site.labels("train", question.classes)
    own_rows, rng = np.bincount(labels, minlength=len(question.classes)), site.rng(question.seed)
    held = own_rows >= MIN_ROWS
    if question.mixtures and held.any():
        # A site judges its own classes, against stand-ins of those that it lacks.
        made_values, made_labels = question.mixtures.draw((_SYNTHETIC_SAMPLES * ~held).tolist(), rng)
        values, labels = np.vstack([values, made_values]), np.r_[labels, made_labels]
    ballot = cast_ballot(question.bins.codes(values), labels, len(held), question.rules, rng)
    voted = ballot.voted & held
    return {
        "weighted_shares": ballot.shares * (own_rows * voted)[:, None],
        "weights": own_rows * voted,
        "voters": voted,
        "confirmations": ballot.confirmed & voted.any(),
        "abstained": np.array([not voted.any()]),
    }


def _explain(site: Site, question: messages.Explain) -> Arrays:
    model, totals = question.model, sums.zeros(question.reply)
    sample = site.sample(model.classes, question.sample_rates, _EXPLAIN_SALT, question.seed, at_least=site.fewest_rows)
    labels, values = site.labels("train", model.classes)[sample], site.values("train", model.features)[sample]
    # Seeded by hash too, so that the totals do not depend on which site holds a row.
    seeds = site.rows.train.hashes[sample].tolist()
    shap_values = model.shap_values(values, question.background, seeds, site.hardware)
    own = shap_values[np.arange(len(labels)), :, labels]
    np.add.at(totals["rows"], labels, 1)
    np.add.at(totals["absolute_all_outputs"], labels, np.abs(shap_values).mean(axis=2))
    np.add.at(totals["absolute_own_output"], labels, np.abs(own))
    np.add.at(totals["signed_own_output"], labels, own)
    return totals


_ANSWERS: dict[type[messages.Question], Callable[[Site, Any], Arrays]] = {
    messages.Census: _census,
    messages.Histograms: _histograms,
    messages.Categories: _categories,
    messages.Moments: _moments,
    messages.Vote: _vote,
    messages.MixtureStep: _mixture_step,
    messages.TrainNetwork: local_round,
    messages.SingleUpdate: local_round,
    messages.Gradient: gradient_sums,
    messages.LastLayer: last_layer_sums,
    messages.LinearStep: linear_sums,
    messages.GrowForest: grow_forest,
    messages.GrowLevel: grow_level,
    messages.ShiftedScores: evaluation.shifted_scores,
    messages.Explain: _explain,
    messages.Evaluate: evaluation.evaluate,
    messages.SiteScores: evaluation.site_scores,
}
