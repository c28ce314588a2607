"""A site's part in scoring a model. Rows go through it in batches, because no cap limits them."""

from collections.abc import Iterator

import numpy as np

from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.records import Arrays
from fedsharc.data.rows import Rows
from fedsharc.data.split import Part
from fedsharc.evaluation.metrics import count_confusion, tally
from fedsharc.models.spec import Model
from fedsharc.shared.messages import Evaluate, NoisedConfusions, ShiftedScores, SiteScores

_BATCH = 2**16


def evaluate(site: Site, question: Evaluate) -> Arrays:
    totals = sums.zeros(question.reply)
    for labels, known in _scored_batches(site, question.model, site.rows[question.part]):
        # A class that the model never saw has a probability of zero.
        probabilities = np.zeros((len(labels), question.classes), np.float32)
        probabilities[:, site.class_indices(question.model.classes)] = known
        totals = {name: totals[name] + counts for name, counts in tally(labels, probabilities).items()}
    site.keep(_confusion_slot(question.model, question.part), None, lambda: totals["confusion"])
    return totals


def shifted_scores(site: Site, question: ShiftedScores) -> Arrays:
    return shifted_confusions(site, question, site.rows.validation)


def shifted_confusions(site: Site, question: ShiftedScores | NoisedConfusions, rows: Rows) -> Arrays:
    totals, indices = sums.zeros(question.reply), site.class_indices(question.model.classes)
    for labels, probabilities in _scored_batches(site, question.model, rows):
        for confusion, offsets in zip(totals["confusions"], question.offsets, strict=True):
            predicted = indices[(probabilities * np.exp(offsets)).argmax(axis=1)]
            confusion += count_confusion(labels, predicted, question.classes)
    return totals


def site_scores(site: Site, question: SiteScores) -> Arrays:
    def confusion() -> np.ndarray:
        return evaluate(site, Evaluate(classes=question.classes, model=question.model, part="test"))["confusion"]

    return {
        "training_rows": np.bincount(site.rows.train.labels, minlength=question.classes),
        "confusion": site.keep(_confusion_slot(question.model, "test"), None, confusion),
    }


def _confusion_slot(model: Model, part: Part) -> str:
    """The site's own scores are asked for after the pooled ones, and need not be worked out again."""
    return f"confusion {part} {model.fingerprint()}"


def _scored_batches(site: Site, model: Model, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels, and probabilities over the model's classes."""
    columns = [site.columns.index(name) for name in model.features]
    for start in range(0, len(rows), _BATCH):
        batch = rows.take(slice(start, start + _BATCH))
        yield batch.labels, model.probabilities(batch.values[:, columns], site.hardware)
