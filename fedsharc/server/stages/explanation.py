"""Stage 4: rank the features by the sites' summed SHAP values."""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.hardware import Hardware
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays
from fedsharc.evaluation.scores import Importance
from fedsharc.features.histograms import Distribution
from fedsharc.models.profile import Profile
from fedsharc.models.spec import Model
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.messages.evaluation import Explain

_EXPLAINED_ROWS = 512  # in all, shared evenly among the classes
_BACKGROUND_ROWS = 16
_STORED_BACKGROUND_ROWS = 64  # one row's values must be steady, and not only their mean over many
_THRESHOLD_ROWS = 2000
_MADE_UP_ALARMS = 0.02  # their features are uncorrelated, so they tend to raise more than real rows do


def explain(state: RunState, model: Model, stage: str) -> Importance:
    federation, survey, seed = state.federation, state.survey, state.settings.training_seed
    rows_per_class = max(_EXPLAINED_ROWS / len(model.classes), 2 * MIN_ROWS)
    rates = np.minimum(rows_per_class / survey.class_rows, 1) * (survey.class_rows >= MIN_ROWS)
    background = draw_background(state.distribution(model.features), seed)
    with federation.stage(stage, 1):
        totals = federation.total(Explain(model=model, background=background, sample_rates=rates.tolist(), seed=seed))
    return importance_from(totals, model)


def importance_from(totals: Arrays, model: Model) -> Importance:
    shown = np.flatnonzero(totals["rows"] >= MIN_ROWS)

    def class_means(name: str) -> dict[str, list[float]]:
        return {model.classes[label]: (totals[name][label] / totals["rows"][label]).tolist() for label in shown}

    overall = sum(map(np.array, class_means("absolute_all_outputs").values()), np.zeros(len(model.features)))
    return Importance(
        unit=model.shap_unit,
        rows=totals["rows"][shown].sum(),
        overall=(overall / max(len(shown), 1)).tolist(),
        absolute=class_means("absolute_own_output"),
        signed=class_means("signed_own_output"),
    )


def top_features(model: Model, importance: Importance, k: int, kept: Sequence[str] = ()) -> tuple[str, ...]:
    """The k most important features, `kept` among them, in the model's order."""
    order = np.argsort(np.where(np.isin(model.features, kept), -np.inf, -np.array(importance.overall)), kind="stable")
    return tuple(model.features[index] for index in sorted(order[:k]))


def profile_of(survey: Survey, model: Model, benign_scores: np.ndarray | None) -> Profile:
    distribution, exact = (each.select(survey.places(model.features)) for each in (survey.distribution, survey.counted))
    profile = Profile.of(distribution, exact, draw_background(distribution, 0, _STORED_BACKGROUND_ROWS), benign_scores)
    if survey.span is not None:
        profile = profile.reaching(survey.span[:, survey.places(model.features)])
    if benign_scores is not None or (scores := made_up_benign_scores(survey, model)) is None:
        return profile
    return profile.replace(made_up_threshold=float(np.quantile(scores, _MADE_UP_ALARMS)))


def made_up_benign_scores(survey: Survey, model: Model) -> np.ndarray | None:
    """A private model is far surer than it is right, so no fixed threshold suits it. These rows cost no privacy."""
    if survey.layout.benign not in model.classes:
        return None
    if survey.class_rows[benign := model.classes.index(survey.layout.benign)] < MIN_ROWS:
        return None
    made_up = survey.distribution.select(survey.places(model.features)).draw(
        benign, _THRESHOLD_ROWS, np.random.default_rng(0)
    )
    return model.probabilities(made_up, Hardware())[:, benign]


def draw_background(distribution: Distribution, seed: int, rows: int = _BACKGROUND_ROWS) -> np.ndarray:
    """Made-up rows, equally many of each class that is large enough to describe."""
    rng = np.random.default_rng(seed)
    known = np.flatnonzero(distribution.class_rows >= MIN_ROWS).tolist()
    return np.concatenate([distribution.draw(label, -(-rows // len(known)), rng) for label in known])
