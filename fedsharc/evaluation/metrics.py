"""Scores of pooled predictions. Sites tally; the tallies add; only then are ratios taken."""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.core.sums import Reply, Sum, zeros
from fedsharc.evaluation.scores import Averages, Calibration, ClassCurves, ClassScores, Curves, Scores

# Evenly spaced in log-odds, since a confident model puts most scores next to 0 or 1.
SCORE_EDGES = 1 / (1 + np.exp(np.linspace(12, -12, 511)))
_CALIBRATION_BINS = 15
_RESAMPLES = 1000


def tally_reply(classes: int) -> Reply:
    return {
        "confusion": Sum.of_counts(classes, classes),
        "binned_scores": Sum.of_counts(classes, 2, len(SCORE_EDGES) + 1),
        "calibration_rows": Sum.of_counts(_CALIBRATION_BINS),
        "calibration_correct": Sum.of_counts(_CALIBRATION_BINS),
        "calibration_confidence": Sum.of_reals(_CALIBRATION_BINS),
        "squared_error": Sum.of_reals(1, per_row=2),
    }


def count_confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """int64 [true class, predicted class]."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def tally(labels: np.ndarray, probabilities: np.ndarray) -> Arrays:
    """What `tally_reply` asks for, from true classes [rows] and probabilities [rows, classes]."""
    classes, bins = probabilities.shape[1], len(SCORE_EDGES) + 1
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1).astype(np.float64)
    is_true = labels[:, None] == np.arange(classes)
    cells = (np.arange(classes) * 2 + is_true) * bins + np.searchsorted(SCORE_EDGES, probabilities)
    level = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return {
        "confusion": count_confusion(labels, predicted, classes),
        "binned_scores": np.bincount(cells.ravel(), minlength=classes * 2 * bins).reshape(classes, 2, bins),
        "calibration_rows": np.bincount(level, minlength=_CALIBRATION_BINS),
        "calibration_correct": np.bincount(level[predicted == labels], minlength=_CALIBRATION_BINS),
        "calibration_confidence": np.bincount(level, confidence, minlength=_CALIBRATION_BINS),
        "squared_error": np.array([np.square(probabilities - is_true, dtype=np.float64).sum()]),
    }


def macro_f1(confusion: np.ndarray) -> float:
    """The mean F1 of the classes that occur or are predicted, as scikit-learn takes it."""
    return _averages(confusion)[0].f1


def accuracy(confusion: np.ndarray) -> float:
    return float(np.clip(np.trace(confusion) / max(confusion.sum(), 1), 0, 1))


def further_scores(confusion: np.ndarray) -> dict[str, float]:
    macro, weighted = _averages(confusion)
    return {
        "macro_precision": macro.precision,
        "macro_recall": macro.recall,
        "weighted_f1": weighted.f1,
        "mcc": _agreement(confusion)["mcc"],
    }


def held_class_f1(confusion: np.ndarray) -> float:
    """The mean F1 of the classes that occur. A site cannot be scored on attacks that it does not have."""
    return float(_precision_recall_f1(confusion)[2, confusion.sum(axis=1) > 0].mean())


def finalise_scores(totals: Arrays, classes: Sequence[str], benign: str) -> Scores:
    """Every score, from summed tallies of at least one row."""
    confusion = totals["confusion"]
    rows, shown = int(confusion.sum()), np.flatnonzero(_occurs(confusion)).tolist()
    macro, weighted = _averages(confusion)
    per_class = {classes[index]: _class_scores(confusion, index, totals["binned_scores"][index]) for index in shown}
    calibration_gap = np.abs(totals["calibration_correct"] - totals["calibration_confidence"]).sum()
    return Scores(
        rows=rows,
        macro_f1=macro.f1,
        accuracy=accuracy(confusion),
        macro=macro,
        weighted=weighted,
        intervals=_intervals(confusion),
        false_alarm_rate=false_alarm_rate(confusion, classes.index(benign) if benign else None),
        detection_rate=detection_rate(confusion, classes.index(benign) if benign else None),
        roc_auc=_mean_of_known([scores.roc_auc for scores in per_class.values()]),
        pr_auc=_mean_of_known([scores.pr_auc for scores in per_class.values()]),
        **_agreement(confusion),
        brier=totals["squared_error"][0] / rows if rows >= MIN_ROWS else None,
        calibration_error=calibration_gap / rows if rows >= MIN_ROWS else None,
        per_class=per_class,
        confusion=confusion[np.ix_(shown, shown)].tolist(),
    )


def confusion_scores(confusion: np.ndarray, classes: Sequence[str], benign: str) -> Scores:
    """The scores that need only the confusion matrix."""
    scores = finalise_scores(zeros(tally_reply(len(classes))) | {"confusion": confusion}, classes, benign)
    return scores.replace(brier=None, calibration_error=None)


def noised_scores(confusion: np.ndarray, deviation: float, classes: Sequence[str], benign: str) -> Scores:
    """The intervals cover the noise too."""
    scores = confusion_scores(confusion, classes, benign)
    return scores.replace(
        intervals=_intervals(confusion, deviation), confusion=np.clip(scores.confusion, 0, None).tolist()
    )


def false_alarm_rate(confusion: np.ndarray, benign: int | None) -> float | None:
    """The share of the benign rows that were called an attack."""
    return (
        float(1 - _precision_recall_f1(confusion)[1, benign])
        if benign is not None and confusion[benign].any()
        else None
    )


def detection_rate(confusion: np.ndarray, benign: int | None) -> float | None:
    """The share of the attack rows that were called any attack."""
    if benign is None or (attacks := np.delete(confusion, benign, axis=0)).sum() <= 0:
        return None
    return float(np.clip(1 - attacks[:, benign].sum() / attacks.sum(), 0, 1))


def finalise_curves(totals: Arrays, classes: Sequence[str]) -> Curves:
    rows = totals["calibration_rows"]
    shown = rows >= MIN_ROWS
    per_class = {}
    for name, binned in zip(classes, totals["binned_scores"], strict=True):
        if _can_rank(binned):
            false_positive_rate, recall, precision = (np.round(axis, 4).tolist() for axis in _sweep(binned))
            per_class[name] = ClassCurves(false_positive_rate=false_positive_rate, recall=recall, precision=precision)
    calibration = Calibration(
        confidence=(totals["calibration_confidence"][shown] / rows[shown]).tolist(),
        accuracy=(totals["calibration_correct"][shown] / rows[shown]).tolist(),
        rows=rows[shown].tolist(),
    )
    return Curves(per_class=per_class, calibration=calibration)


def _precision_recall_f1(confusion: np.ndarray) -> np.ndarray:
    # The bounds matter only for noised counts.
    hits = np.diag(confusion).clip(0)
    true, predicted = (np.maximum(confusion.sum(axis=axis), hits) for axis in (1, 0))
    return np.stack([hits, hits, 2 * hits]) / np.maximum([predicted, true, true + predicted], 1)


def _occurs(confusion: np.ndarray) -> np.ndarray:
    return np.abs(confusion).sum(axis=0) + np.abs(confusion).sum(axis=1) > 0


def _averages(confusion: np.ndarray) -> tuple[Averages, Averages]:
    """The macro and the row-weighted averages."""
    weights = np.stack([_occurs(confusion), confusion.sum(axis=1).clip(0)])
    means = weights @ _precision_recall_f1(confusion).T / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    macro, weighted = (Averages(precision=p, recall=r, f1=f1) for p, r, f1 in means)
    return macro, weighted


def _intervals(confusion: np.ndarray, noise: float = 0.0) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals. Resampling the rows is a multinomial draw from the confusion matrix."""
    counts, rng = confusion.ravel().clip(0), np.random.default_rng(0)
    draws = rng.multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES) + confusion.ravel() - counts
    if noise:
        is_possible = np.outer(confusion.any(axis=1), confusion.any(axis=0)).ravel()
        draws = draws + is_possible * rng.normal(0, noise, draws.shape)
    samples = []
    for draw in draws.reshape(-1, *confusion.shape):
        macro, weighted = _averages(draw)
        samples.append([macro.f1, macro.precision, macro.recall, weighted.f1, accuracy(draw)])
    names = ("macro_f1", "macro_precision", "macro_recall", "weighted_f1", "accuracy")
    low, high = np.quantile(samples, [0.025, 0.975], axis=0)
    return dict(zip(names, zip(low, high, strict=True), strict=True))


def _agreement(confusion: np.ndarray) -> dict[str, float]:
    """Cohen's kappa and the Matthews correlation coefficient."""
    shares = confusion / confusion.sum()
    true, predicted = shares.sum(axis=1), shares.sum(axis=0)
    above_chance = np.trace(shares) - true @ predicted
    spread = np.sqrt(max((1 - true @ true) * (1 - predicted @ predicted), 0))
    return {"kappa": above_chance / max(1 - true @ predicted, 1e-12), "mcc": above_chance / max(spread, 1e-7)}


def _class_scores(confusion: np.ndarray, index: int, binned: np.ndarray) -> ClassScores:
    precision, recall, f1 = _precision_recall_f1(confusion)[:, index]
    roc_auc = pr_auc = None
    if _can_rank(binned):
        false_positive_rates, recalls, precisions = _sweep(binned)
        roc_auc = float(np.trapezoid(np.r_[0, recalls], np.r_[0, false_positive_rates]))
        pr_auc = float(np.diff(recalls, prepend=0) @ precisions)
    return ClassScores(
        rows=max(confusion[index].sum(), 0),
        predicted=max(confusion[:, index].sum(), 0),
        precision=precision,
        recall=recall,
        f1=f1,
        roc_auc=roc_auc,
        pr_auc=pr_auc,
    )


def _can_rank(binned: np.ndarray) -> bool:
    return bool(binned.sum(axis=1).min() >= MIN_ROWS)


def _sweep(binned: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """False-positive rate, recall and precision as the threshold falls through the occupied bins."""
    false, true = np.cumsum(binned[:, binned.any(axis=0)][:, ::-1], axis=1)
    return false / false[-1], true / true[-1], true / (true + false)


def _mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
