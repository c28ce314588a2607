"""The six stages."""

from dataclasses import replace
from typing import NamedTuple

from fedsharc.core.version import __version__
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.folder import Bundle
from fedsharc.server.federation.federation import Federation
from fedsharc.server.own_parts import try_own_parts
from fedsharc.server.stages.explanation import profile_of, top_features
from fedsharc.server.stages.mixtures import undescribed, with_mixtures
from fedsharc.server.stages.selection import heed_expert, select_features
from fedsharc.server.stages.stages import Stages, exact_stages
from fedsharc.server.stages.state import RunState, Train, Trained
from fedsharc.server.summary import summarise
from fedsharc.server.training.trainer import TRAINERS
from fedsharc.server.updates.update import update
from fedsharc.shared.results import Origin, Summary, VoteResult
from fedsharc.shared.settings import Settings


class Outcome(NamedTuple):
    summary: Summary
    bundle: Bundle
    mixtures: Mixtures  # from which an update recalls classes


def run_pipeline(
    federation: Federation, settings: Settings, origin: Origin | None, train: Train | None = None
) -> Outcome:
    """`train` takes the place of the model's own trainer, as in a pooled run."""
    started = federation.history.clock()
    if settings.is_private:
        from fedsharc.server.dp.stages import private_stages  # it loads PyTorch

        stages = private_stages(federation, settings, origin)
    else:
        stages = exact_stages(federation, settings, train or TRAINERS[settings.spec.kind].train)

    if settings.from_run:
        state, survey, trained = update(federation, settings)
        vote, candidates = None, [replace(trained, importance=stages.explain(state, trained.model, "explain"))]
    else:
        try_own_parts(survey := heed_expert(stages.survey(), settings), settings)
        state = with_mixtures(RunState(federation, survey, settings))
        vote, candidates = _select_and_train(state, stages)

    evaluation = stages.evaluate(state, candidates)
    origin = origin or survey.origin
    assert origin
    bundle = Bundle(
        model=evaluation.delivered,
        profile=profile_of(state.survey, evaluation.delivered, evaluation.benign_scores).replace(
            noised_threshold=evaluation.noised_threshold
        ),
        layout=survey.layout,
        task=settings.task,
        synthetic=origin.synthetic,
        version=__version__,
    )
    summary = summarise(replace(state, survey=survey), origin, vote, evaluation, stages.privacy(), started)
    return Outcome(summary, bundle, state.mixtures or undescribed(survey))


def _select_and_train(state: RunState, stages: Stages) -> tuple[VoteResult | None, list[Trained]]:
    """The first model, then each retrained one."""
    federation, settings = state.federation, state.settings
    voted, vote = select_features(state)
    trained = stages.train(replace(state, features=voted), "train")
    importance = stages.explain(state, trained.model, "explain")

    candidates = [replace(trained, importance=importance)]
    for k in filter(None, settings.top_k):
        if not importance.rows:
            federation.notice(f"No retraining on the top {k}: there are no SHAP values to choose them by.")
        elif k >= (count := len(trained.model.features)):
            federation.notice(f"No retraining on the top {k}: the model has only {count} features.")
        else:
            best = top_features(trained.model, importance, k, settings.keep)
            trained = stages.train(replace(state, features=best, previous=trained), f"retrain on {k}")
            importance = stages.explain(state, trained.model, f"explain {k}")
            candidates.append(replace(trained, importance=importance))
    return vote, candidates
