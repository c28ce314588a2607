"""What counts as normal: the threshold for an alert, and the ranges beyond which rows have drifted."""

import math
from dataclasses import dataclass

import numpy as np

from fedsharc.client.detection.detector import Detector
from fedsharc.client.detection.drift import Ranges
from fedsharc.client.detection.findings import true_classes
from fedsharc.client.detection.scored import Traffic
from fedsharc.shared.errors import InputError
from fedsharc.shared.metrics import SCORE_EDGES

_EVEN = 0.5


@dataclass(frozen=True)
class Baseline:
    # [classes]. A row raises an alert if its probability of being benign is below that of its likeliest attack.
    thresholds: np.ndarray
    ranges: Ranges
    basis: str  # for the user


def likeliest_attacks(probabilities: np.ndarray, benign: int) -> np.ndarray:
    return np.where(np.arange(probabilities.shape[1]) == benign, -1, probabilities).argmax(axis=1)


def benign_class(detector: Detector) -> int:
    if (benign := detector.bundle.layout.benign) not in detector.bundle.model.classes:
        raise InputError(
            "--alerts: the model has no benign class, so it cannot tell an attack. "
            "Train it with benign rows, and with `benign` named in a --layout file."
        )
    return detector.bundle.model.classes.index(benign)


def stored_baseline(detector: Detector, false_alarms: float) -> Baseline:
    """From the validation rows of the run that trained the model."""
    benign_class(detector)
    if (binned := detector.bundle.profile.benign_scores) is None:
        raise InputError(
            "--alerts: the model holds no scores of benign rows, as its run was private or had too few. "
            "Give some benign traffic of your own with --benign."
        )
    allowed = _allowed_alarms(int(binned[1].sum()), false_alarms, "the model's validation rows")
    bins = min(int((binned[1].cumsum() <= allowed).sum()), len(SCORE_EDGES))
    caught = binned[0, :bins].sum() / binned[0].sum()
    basis = f"{binned[1].sum():,} benign validation rows. It catches {caught:.0%} of the attacks there"
    thresholds = np.full(len(detector.classes_), SCORE_EDGES[bins - 1] if bins else 0)
    return Baseline(thresholds, Ranges.of_training(detector.bundle.profile), basis)


def own_baseline(detector: Detector, traffic: Traffic, false_alarms: float) -> Baseline:
    """From a site's own benign traffic. Rows with a label count only if that is benign.

    On a strange network the model is sure of attacks that are not there, and the threshold must be very strict.
    That must not silence the attacks that it never mistakes this traffic for.
    """
    benign, ranges, scores = benign_class(detector), Ranges.of_training(detector.bundle.profile), []
    mistaken = np.zeros(len(detector.classes_), int)
    for scored in traffic:
        kept = ~scored.is_empty
        if scored.labels is not None:
            kept &= true_classes(detector, scored.labels) == detector.task_classes.index(detector.classes_[benign])
        ranges, own = ranges.widened(scored.values[kept]), scored.probabilities[kept]
        scores.append(own[:, benign])
        mistaken += np.bincount(likeliest_attacks(own[own[:, benign] < _EVEN], benign), minlength=len(mistaken))
    if not len(ordered := np.sort(np.concatenate(scores))):
        raise InputError(f"{traffic.title}: has no row labelled {detector.classes_[benign]}. Use that label, or none.")
    threshold = ordered[_allowed_alarms(len(ordered), false_alarms, traffic.title)]
    basis = f"{len(ordered):,} benign rows of {traffic.title}"
    if mistaken.sum() > len(ordered) / 2:
        names = ", ".join(detector.classes_[mistaken > 0])
        basis += (
            f". The model takes {mistaken.sum() / len(ordered):.0%} of them for {names}, "
            "so expect it to miss those attacks here. Train on your own captures, with `fedsharc features`"
        )
    return Baseline(np.where(mistaken, threshold, max(threshold, _EVEN)), ranges, basis)


def _allowed_alarms(rows: int, false_alarms: float, title: str) -> int:
    """A new benign row ranks anywhere among these alike, so its chance to fall below the k-th is k / (rows + 1)."""
    if not 0 < false_alarms < 1:
        raise InputError(f"--false-alarms: is a share between 0 and 1, not {false_alarms:g}. For 1%, give 0.01.")
    if (allowed := math.floor(false_alarms * (rows + 1) + 1e-9) - 1) < 0:
        raise InputError(
            f"--false-alarms: a rate of {false_alarms:g} takes {math.ceil(1 / false_alarms) - 1:,} benign rows to set, "
            f"and there are {rows:,} in {title}. Raise the rate, or give more benign traffic with --benign."
        )
    return min(allowed, rows - 1)
