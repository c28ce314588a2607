"""What counts as normal: the threshold for an alert, and the ranges beyond which rows have drifted."""

import math
from dataclasses import dataclass

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import Ranges
from fedsharc.detection.findings import true_classes
from fedsharc.detection.pace import lowest_benign_scores
from fedsharc.detection.scored import Scored, Traffic
from fedsharc.evaluation.metrics import SCORE_EDGES
from fedsharc.models.profile import Profile

FALSE_ALARMS = 0.01
_EVEN = 0.5
_TOO_MANY = 0.2  # false alarms, for the very first attack to be caught
_TINY = float(np.finfo(np.float32).tiny)
_UNMEASURED = 0.001


@dataclass(frozen=True)
class Thresholds:
    # [classes]. A row raises an alert if its probability of being benign is below that of its likeliest attack.
    by_class: np.ndarray
    ranges: Ranges
    basis: str  # for the user

    def are_passed(self, detector: Detector, scored: Scored) -> np.ndarray:
        """A mask of the rows that look like an attack."""
        benign = benign_class(detector)
        bars, scores = (
            self.by_class[likeliest_attacks(scored.probabilities, benign)],
            scored.probabilities[:, benign].copy(),
        )
        quiet = np.flatnonzero(scores >= bars)
        scores[quiet] = lowest_benign_scores(detector, scored.values[quiet], scored.probabilities[quiet], benign)
        return (scores < bars) & ~scored.is_empty


def likeliest_attacks(probabilities: np.ndarray, benign: int) -> np.ndarray:
    return np.where(np.arange(probabilities.shape[1]) == benign, -1, probabilities).argmax(axis=1)


def has_benign_class(detector: Detector) -> bool:
    return detector.bundle.layout.benign in detector.bundle.model.classes


def benign_class(detector: Detector) -> int:
    if not has_benign_class(detector):
        raise InputError(
            "--alerts: the model has no benign class, so it cannot tell an attack. "
            "Train it with benign rows, and with `benign` named in a --layout file."
        )
    return detector.bundle.model.classes.index(detector.bundle.layout.benign)


def why_silent(detector: Detector) -> str:
    """Why the model could never raise an alert by its own threshold, or nothing."""
    if not has_benign_class(detector):
        return "it has no benign class"
    if (binned := detector.bundle.profile.benign_scores) is not None:
        surest = np.flatnonzero(binned[0])[0]
        if surest > np.searchsorted(SCORE_EDGES, _EVEN) or binned[1, : surest + 1].sum() > _TOO_MANY * binned[1].sum():
            return "on the validation rows, no threshold catches an attack and holds the benign ones back"
    return ""


def stored_thresholds(detector: Detector, false_alarms: float | None = None) -> Thresholds:
    """From the validation rows of the run that trained the model. With no rate asked for, there always is one."""
    benign_class(detector)
    threshold, basis = _stored_threshold(detector.bundle.profile, false_alarms)
    return Thresholds(np.full(len(detector.classes), threshold), Ranges.of_training(detector.bundle.profile), basis)


def even_thresholds(detector: Detector) -> Thresholds:
    """For verdicts that other evidence must bear out."""
    basis = "A row is suspect if it is more likely an attack than not"
    return Thresholds(np.full(len(detector.classes), _EVEN), Ranges.of_training(detector.bundle.profile), basis)


def _stored_threshold(profile: Profile, false_alarms: float | None) -> tuple[float, str]:
    binned = profile.benign_scores
    lacking = "the model holds no scores of benign rows, as its run was private or had too few"
    if binned is None and false_alarms is not None:
        raise InputError(f"--false-alarms: {lacking}. Give some benign traffic of your own with --benign.")
    if binned is None and profile.noised_threshold is not None:
        return max(
            profile.noised_threshold, _TINY
        ), "Threshold for roughly 1% false alarms, by noised counts of benign validation rows"
    if binned is None:
        threshold = _UNMEASURED if profile.made_up_threshold is None else max(profile.made_up_threshold, _TINY)
        return threshold, (
            f"An alert takes a probability of benign under {threshold:.2g}. Its rate of false alarms is unknown: "
            f"{lacking}. To set one, give --benign"
        )
    rows = int(binned[1].sum())
    rate = max(FALSE_ALARMS, 1 / (rows + 1)) if false_alarms is None else false_alarms
    allowed = _allowed_alarms(rows, rate, "the model's validation rows")
    bins = min(int((binned[1].cumsum() <= allowed).sum()), len(SCORE_EDGES))
    if not binned[0, :bins].any():
        # A small tree has few scores, and may give even its lowest to more benign rows than that.
        bins = min(int(np.flatnonzero(binned[0])[0]) + 1, len(SCORE_EDGES))
        rate = (binned[1, :bins].sum() + 1) / (rows + 1)
        if false_alarms is not None:
            raise InputError(
                f"--false-alarms: at {false_alarms:g} the model would catch no attack among its validation rows. "
                f"Ask for at least {math.ceil(1000 * rate) / 1000:g}, or train a larger model."
            )
    caught = binned[0, :bins].sum() / binned[0].sum()
    basis = f"{_for_rate(rate)} {rows:,} benign validation rows. It catches {caught:.0%} of the attacks there"
    return SCORE_EDGES[bins - 1], basis


def _for_rate(false_alarms: float) -> str:
    return f"Threshold for {100 * false_alarms:.3g}% false alarms, from"


def own_thresholds(detector: Detector, traffic: Traffic, false_alarms: float) -> Thresholds:
    """From a site's own benign traffic. Rows with a label count only if that is benign.

    On a strange network the model is sure of attacks that are not there, and the threshold must be very strict.
    That must not silence the attacks that it never mistakes this traffic for.
    """
    benign, ranges, scores = benign_class(detector), Ranges.of_training(detector.bundle.profile), []
    mistaken = np.zeros(len(detector.classes), int)
    for scored in traffic:
        kept = ~scored.is_empty
        if scored.labels is not None:
            classes = list(detector.task_classes)
            kept &= true_classes(detector, scored.labels, classes) == classes.index(detector.classes[benign])
        ranges, own = ranges.widened(scored.values[kept]), scored.probabilities[kept]
        scores.append(lowest_benign_scores(detector, scored.values[kept], own, benign))
        mistaken += np.bincount(likeliest_attacks(own[own[:, benign] < _EVEN], benign), minlength=len(mistaken))
    if not len(ordered := np.sort(np.concatenate(scores))):
        raise InputError(f"{traffic.title}: has no row labelled {detector.classes[benign]}. Use that label, or none.")
    threshold = ordered[_allowed_alarms(len(ordered), false_alarms, traffic.title)]
    basis = f"{_for_rate(false_alarms)} {len(ordered):,} benign rows of {traffic.title}"
    if mistaken.sum() > len(ordered) / 2:
        names = ", ".join(detector.classes[mistaken > 0])
        basis += (
            f". The model takes {mistaken.sum() / len(ordered):.0%} of them for {names}, "
            "so expect it to miss those attacks here. Train on your own captures, with `fedsharc simulate CAPTURES`"
        )
    return Thresholds(np.where(mistaken, threshold, max(threshold, _EVEN)), ranges, basis)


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
