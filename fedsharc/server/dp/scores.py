"""Stages 4 and 6 from noised sums: SHAP importance, and the scores that a confusion matrix gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedsharc.core.errors import RunError
from fedsharc.data.split import Part
from fedsharc.evaluation import metrics
from fedsharc.evaluation.scores import Calibration, Curves, Importance
from fedsharc.models.spec import Model
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.dp.threshold import threshold_privately
from fedsharc.server.stages.evaluation import Evaluation, choose_delivered, model_results
from fedsharc.server.stages.explanation import draw_background, importance_from
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.messages.dp import NoisedConfusions, NoisedExplanation

_EXPLAINED_ROWS = 1536  # in all, shared evenly among the classes
_EXPLAINED_RATE = 0.05  # at most, since a small rate is what makes it cheap
_DRAWS = 100
_NO_CURVES = Curves(per_class={}, calibration=Calibration(confidence=[], accuracy=[], rows=[]))


def explain_privately(state: RunState, model: Model, stage: str, allocator: BudgetAllocator) -> Importance:
    federation, survey = state.federation, state.survey
    rates = np.minimum(_EXPLAINED_ROWS / len(model.classes) / survey.class_rows, _EXPLAINED_RATE)
    question = NoisedExplanation(
        model=model,
        background=draw_background(state.distribution(model.features), state.settings.training_seed),
        thinning=(rates / rates.max()).tolist(),
        **allocator.allot("explanation", 1 / allocator.models, sample_rate=rates.max()),
    )
    with federation.stage(stage, 1):
        totals, _ = allocator.total(question)
    # The sample's size is secret, so the means are over its expected size.
    means = {name: total if name.startswith("signed") else total.clip(0) for name, total in totals.items()}
    rows = (rates * survey.class_rows).round().astype(int) * bool(federation.history.last.answered)
    return importance_from(means | {"rows": rows}, model)


def evaluate_privately(state: RunState, candidates: Sequence[Trained], allocator: BudgetAllocator) -> Evaluation:
    federation, survey = state.federation, state.survey

    def scored(part: Part) -> list[tuple[np.ndarray, float]]:
        allotted = allocator.allot(part, count=len(candidates))
        return [noised_confusions(allocator, survey, each.model, part, "final", allotted) for each in candidates]

    with federation.stage("evaluate", 2 * len(candidates) + 1):
        noised = [(confusions[0], deviation) for confusions, deviation in scored("validation")]
        validated = [metrics.macro_f1(confusion) for confusion, _ in noised]
        # A retraining has had more of the budget, so the first model must beat it by more than noise.
        delivered, models = candidates[choose_delivered([validated[0] - chance_lead(*noised[0]), *validated[1:]])], []
        for candidate, validation, (confusions, deviation) in zip(candidates, validated, scored("test"), strict=True):
            scores = metrics.noised_scores(confusions[0], deviation, survey.task_classes, survey.layout.benign)
            models.append(model_results(candidate, candidate is delivered, validation, scores, _NO_CURVES, survey))
        threshold = threshold_privately(state, delivered.model, allocator)
    return Evaluation(delivered.model, models, sites=[], noised_threshold=threshold)


def chance_lead(confusion: np.ndarray, deviation: float) -> float:
    """By how much noise alone may well put one such macro-F1 ahead of another: two deviations of their difference."""
    noises = np.random.default_rng(0).normal(0, deviation, (_DRAWS, *confusion.shape)).round().astype(int)
    return float(2 * np.sqrt(2) * np.std([metrics.macro_f1(confusion + noise * (confusion != 0)) for noise in noises]))


def noised_confusions(
    allocator: BudgetAllocator,
    survey: Survey,
    model: Model,
    part: Part,
    occasion: str,
    allotted: dict[str, Any],
    offsets: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Whole counts, some negative, [shifts, true, predicted], and the standard deviation of the noise in each."""
    offsets = np.zeros((1, len(model.classes))) if offsets is None else offsets
    classes = survey.task_classes
    question = NoisedConfusions(
        classes=len(classes), model=model, offsets=offsets, occasion=occasion, parts=(part,), **allotted
    )
    totals, deviation = allocator.total(question)
    # Noise must not make up a class that has no rows, nor a prediction that the model cannot give. Nor may it
    # hide a class that the model misses.
    is_possible = np.outer(
        survey.rows.any(axis=0) | np.isin(classes, survey.hidden), [name in model.classes for name in classes]
    )
    # Negative counts stay: cutting them off, or the small ones, would bias every score.
    counts = (noised := totals["confusions"] * is_possible).round()
    # Where a class's counts all round to zero, they go away from it, or the class would drop out of macro-F1.
    counts = np.where(counts.any(axis=2, keepdims=True), counts, np.sign(noised))
    if (counts.sum(axis=(1, 2)) <= 0).any():
        raise RunError(f"The sites' {part} rows are too few to be seen through the noise. Give more rows.")
    return counts.astype(int), deviation
