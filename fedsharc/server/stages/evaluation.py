"""Stage 6: choose the model to deliver on validation rows, then score on test rows."""

import timeit
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsharc.core.limits import MIN_COHORT, MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.evaluation import metrics
from fedsharc.evaluation.scores import Curves, Scores
from fedsharc.models.export.graph import Scorer
from fedsharc.models.folder import to_onnx
from fedsharc.models.spec import Model
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.explanation import draw_background
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.messages.evaluation import Evaluate, SiteScores
from fedsharc.shared.results import Cost, ModelResults, SiteResults

TOLERATED_LOSS = 0.01  # of validation macro-F1, for the sake of fewer features


@dataclass(frozen=True)
class Evaluation:
    delivered: Model
    models: list[ModelResults]
    sites: list[SiteResults]
    benign_scores: np.ndarray | None = None  # as in a `Profile`
    noised_threshold: float | None = None


def evaluate(state: RunState, candidates: Sequence[Trained]) -> Evaluation:
    federation, survey, classes = state.federation, state.survey, state.survey.task_classes
    with federation.stage("evaluate", 2 * len(candidates) + 1):
        validated = [
            federation.total(Evaluate(classes=len(classes), model=candidate.model, part="validation"))
            for candidate in candidates
        ]
        validation_scores = [metrics.macro_f1(totals["confusion"]) for totals in validated]
        delivered = candidates[chosen := choose_delivered(validation_scores)]
        models = []
        for candidate, validation_score in zip(candidates, validation_scores, strict=True):
            totals = federation.total(Evaluate(classes=len(classes), model=candidate.model, part="test"))
            scores = metrics.finalise_scores(totals, classes, survey.layout.benign)
            curves = metrics.finalise_curves(totals, classes)
            models.append(model_results(candidate, candidate is delivered, validation_score, scores, curves, survey))
        disclosed = {}
        if _may_show_sites(federation, survey):
            disclosed = federation.each(SiteScores(classes=len(classes), model=delivered.model))
    sites, benign = [_site_results(*site, survey) for site in disclosed.items()], survey.layout.benign
    binned = validated[chosen]["binned_scores"][classes.index(benign)] if benign in survey.classes else None
    is_enough = binned is not None and binned.sum(axis=1).min() >= MIN_ROWS
    return Evaluation(delivered.model, models, sites, binned if is_enough else None)


def model_results(
    candidate: Trained, delivered: bool, validation_macro_f1: float, scores: Scores, curves: Curves, survey: Survey
) -> ModelResults:
    return ModelResults(
        features=list(candidate.model.features),
        delivered=delivered,
        validation_macro_f1=validation_macro_f1,
        rounds=candidate.rounds,
        rounds_kept=candidate.rounds_kept,
        importance=candidate.importance,
        scores=scores,
        curves=curves,
        cost=_measure_cost(candidate.model, survey),
    )


def choose_delivered(validation_macro_f1: Sequence[float]) -> int:
    """The last, so smallest, model that is within the tolerated loss of the first."""
    floor = validation_macro_f1[0] - TOLERATED_LOSS
    return max(index for index, score in enumerate(validation_macro_f1) if score >= floor)


def _may_show_sites(federation: Federation, survey: Survey) -> bool:
    """A masked total less the sites that show their scores is the sum of those that do not."""
    hidden = set(federation.sites) - {each.site for each in survey.site_infos if "own_scores" not in each.refuses}
    return len(hidden) < len(federation.sites) and not (federation.is_masked and 0 < len(hidden) < MIN_COHORT)


def _site_results(name: str, reply: Arrays, survey: Survey) -> SiteResults:
    confusion, classes = reply["confusion"], survey.task_classes
    training_rows = {label: reply["training_rows"][classes.index(label)] for label in survey.classes}
    found = SiteResults(name=name, training_rows=training_rows, test_rows=confusion.sum(), macro_f1=None, accuracy=None)
    if found.test_rows < MIN_ROWS:
        return found
    benign, held = (
        classes.index(survey.layout.benign) if survey.layout.benign else None,
        np.flatnonzero(confusion.any(axis=1)),
    )
    return found.replace(
        macro_f1=metrics.held_class_f1(confusion),
        accuracy=metrics.accuracy(confusion),
        sklearn_macro_f1=metrics.macro_f1(confusion),
        false_alarm_rate=metrics.false_alarm_rate(confusion, benign),
        detection_rate=metrics.detection_rate(confusion, benign),
        recall={classes[label]: float(confusion[label, label] / confusion[label].sum()) for label in held},
        confusion={
            classes[label]: dict(+Counter(dict(zip(classes, confusion[label].tolist(), strict=True)))) for label in held
        },
    )


def _measure_cost(model: Model, survey: Survey) -> Cost:
    """Timed on made-up rows on the coordinator's CPU. The quickest try is the least disturbed by other work."""
    background = draw_background(survey.distribution.select(survey.places(model.features)), seed=0)
    rows = np.resize(background, (2048, len(model.features)))
    score = Scorer(graph := to_onnx(model))
    one_row = timeit.repeat(lambda: score(rows[:1]), number=1, repeat=200)
    batch = timeit.repeat(lambda: score(rows), number=1, repeat=3)
    return Cost(
        parameters=model.parameters,
        bytes=len(graph),
        one_row_ms=1000 * min(one_row),
        rows_per_second=len(rows) / min(batch),
    )
