"""The six stages."""

from fedsharc.core.version import __version__
from fedsharc.models.folder import Bundle
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stage_sets import ExactStages, PrivateStages
from fedsharc.server.stages.evaluation import Candidate
from fedsharc.server.stages.explanation import profile_of, top_features
from fedsharc.server.summary import summarise
from fedsharc.server.training.trainer import Trainer
from fedsharc.shared.results import Origin, Summary
from fedsharc.shared.settings import Settings


def run_pipeline(
    federation: Federation, settings: Settings, origin: Origin | None, trainer: Trainer | None = None
) -> tuple[Summary, Bundle]:
    """`trainer` takes the place of the model's own, as in a pooled run."""
    started = federation.history.clock()
    stages = (
        PrivateStages(federation, settings, origin)
        if settings.is_private
        else ExactStages(federation, settings, trainer)
    )

    survey = stages.survey
    voted, vote = stages.select()
    trained = stages.train(voted, "train")
    importance = stages.explain(trained.model, "explain")

    candidates = [Candidate(trained, importance)]
    for k in settings.top_k:
        model = trained.model
        if k and not importance.rows:
            federation.notice(f"No retraining on the top {k}: there are no SHAP values to choose them by.")
        elif 0 < k < len(model.features):
            trained = stages.train(top_features(model, importance, k, settings.keep), f"retrain on {k}", model)
            importance = stages.explain(trained.model, f"explain {k}")
            candidates.append(Candidate(trained, importance))
        elif k:
            federation.notice(f"No retraining on the top {k}: the model has only {len(model.features)} features.")

    evaluation = stages.evaluate(candidates)
    origin = origin or survey.origin
    assert origin
    bundle = Bundle(
        model=evaluation.delivered,
        profile=profile_of(survey, evaluation.delivered, evaluation.benign_scores),
        layout=survey.layout,
        task=settings.task,
        synthetic=origin.synthetic,
        version=__version__,
    )
    seconds = federation.history.clock() - started
    return summarise(federation, settings, origin, survey, vote, evaluation, stages.privacy(), seconds), bundle
