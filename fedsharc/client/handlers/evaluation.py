"""A site's part in explaining and scoring a model. Rows go through it in batches, because no cap limits them."""

from collections.abc import Iterator

import numpy as np

from fedsharc.client.handlers import handles
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.records import Arrays
from fedsharc.data.split import Part, Rows
from fedsharc.evaluation.metrics import count_confusion, tally
from fedsharc.evaluation.shap_values import shap_sums
from fedsharc.models.spec import Model, task_probabilities
from fedsharc.shared.messages.dp import NoisedConfusions
from fedsharc.shared.messages.evaluation import Evaluate, Explain, ShiftedScores, SiteScores

_BATCH = 2**16
_EXPLAIN_SALT = 2


@handles(Evaluate)
def evaluate(site: Site, question: Evaluate) -> Arrays:
    totals = sums.zeros(question.reply)
    for labels, probabilities in _scored_batches(site, question.model, site.rows[question.part]):
        totals = {name: totals[name] + counts for name, counts in tally(labels, probabilities).items()}
    site.keep(_confusion_slot(question.model, question.part), None, lambda: totals["confusion"])
    return totals


@handles(ShiftedScores)
def shifted_scores(site: Site, question: ShiftedScores) -> Arrays:
    return shifted_confusions(site, question, site.rows.validation)


def shifted_confusions(site: Site, question: ShiftedScores | NoisedConfusions, rows: Rows) -> Arrays:
    totals, indices = sums.zeros(question.reply), site.class_indices(question.model.classes)
    for labels, probabilities in _scored_batches(site, question.model, rows):
        for confusion, offsets in zip(totals["confusions"], question.offsets, strict=True):
            predicted = indices[(probabilities[:, indices] * np.exp(offsets)).argmax(axis=1)]
            confusion += count_confusion(labels, predicted, question.classes)
    return totals


@handles(SiteScores)
def site_scores(site: Site, question: SiteScores) -> Arrays:
    def confusion() -> np.ndarray:
        return evaluate(site, Evaluate(classes=question.classes, model=question.model, part="test"))["confusion"]

    return {
        "training_rows": np.bincount(site.rows.train.labels, minlength=question.classes),
        "confusion": site.keep(_confusion_slot(question.model, "test"), None, confusion),
    }


def _confusion_slot(model: Model, part: Part) -> str:
    """The site's own scores are asked for after the pooled ones, and need not be worked out again."""
    return f"confusion {part} {model.cache_key}"


def _scored_batches(site: Site, model: Model, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels, and probabilities over the task's classes."""
    for start in range(0, len(rows), _BATCH):
        batch = rows.take(slice(start, start + _BATCH))
        yield batch.labels, task_probabilities(model, batch.values, site.columns, site.classes, site.hardware)


@handles(Explain)
def _explain(site: Site, question: Explain) -> Arrays:
    model = question.model
    sample = site.sample(model.classes, question.sample_rates, _EXPLAIN_SALT, question.seed, at_least=site.fewest_rows)
    labels, values = site.labels("train", model.classes)[sample], site.values("train", model.features)[sample]
    if not len(labels):
        return sums.zeros(question.reply)
    # Seeded by hash too, so that the totals do not depend on which site holds a row.
    shap_values = model.shap_values(values, question.background, site.rows.train.hashes[sample].tolist(), site.hardware)
    return shap_sums(shap_values, labels) | {"rows": np.bincount(labels, minlength=len(model.classes))}
