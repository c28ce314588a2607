"""The six stages."""

import time

from fedsharc.server.evaluation import Candidate, evaluate
from fedsharc.server.explaining import explain, top_features
from fedsharc.server.federation import Federation
from fedsharc.server.network_training import train_network
from fedsharc.server.summary import summarise
from fedsharc.server.survey import take_survey
from fedsharc.server.voting import select_features
from fedsharc.shared.bundle import Bundle
from fedsharc.shared.results import Origin, Summary
from fedsharc.shared.settings import Settings
from fedsharc.shared.version import __version__


def run_pipeline(federation: Federation, settings: Settings, origin: Origin) -> tuple[Summary, Bundle]:
    started, seed = time.perf_counter(), settings.training_seed

    survey = take_survey(federation, settings)
    voted, vote = select_features(federation, survey, settings)
    model, rounds = train_network(federation, survey, settings, voted, "train")
    importance = explain(federation, survey, model, seed, "explain")

    candidates = [Candidate(model, rounds, importance)]
    for k in settings.top_k:
        if 0 < k < len(model.features):
            features = top_features(model, importance, k)
            model, rounds = train_network(federation, survey, settings, features, f"retrain on {k}")
            importance = explain(federation, survey, model, seed, f"explain {k}")
            candidates.append(Candidate(model, rounds, importance))
        elif k:
            federation.notice(f"No retraining on the top {k}: the model has only {len(model.features)} features.")

    evaluation = evaluate(federation, survey, candidates)
    bundle = Bundle(
        model=evaluation.delivered,
        layout=survey.layout,
        task=settings.task,
        synthetic=origin.synthetic,
        version=__version__,
    )
    return summarise(federation, origin, survey, vote, evaluation, time.perf_counter() - started), bundle
