"""The six stages."""

from fedsharc.server.boosting import train_boosting
from fedsharc.server.evaluation import Candidate, evaluate
from fedsharc.server.explaining import explain, top_features
from fedsharc.server.federation import Federation
from fedsharc.server.mixture_fitting import fit_mixtures
from fedsharc.server.network_training import train_network
from fedsharc.server.summary import summarise
from fedsharc.server.survey import take_survey
from fedsharc.server.voting import select_features
from fedsharc.shared.bundle import Bundle
from fedsharc.shared.results import Origin, Summary
from fedsharc.shared.settings import Settings
from fedsharc.shared.version import __version__

_TRAINERS = {"network": train_network, "boosting": train_boosting}


def run_pipeline(federation: Federation, settings: Settings, origin: Origin | None) -> tuple[Summary, Bundle]:
    started, seed = federation.minutes.clock(), settings.training_seed
    train = _TRAINERS[settings.model]

    survey = take_survey(federation, settings)
    mixtures = fit_mixtures(federation, survey, settings) if settings.needs_mixtures else None
    voted, vote = select_features(federation, survey, settings, mixtures)
    trained = train(federation, survey, settings, voted, "train", mixtures)
    importance = explain(federation, survey, trained.model, seed, "explain")

    candidates = [Candidate(trained, importance)]
    for k in settings.top_k:
        model = trained.model
        if 0 < k < len(model.features):
            features = top_features(model, importance, k)
            trained = train(federation, survey, settings, features, f"retrain on {k}", mixtures, model)
            importance = explain(federation, survey, trained.model, seed, f"explain {k}")
            candidates.append(Candidate(trained, importance))
        elif k:
            federation.notice(f"No retraining on the top {k}: the model has only {len(model.features)} features.")

    evaluation = evaluate(federation, survey, candidates)
    origin = origin or survey.origin
    assert origin
    bundle = Bundle(
        model=evaluation.delivered,
        layout=survey.layout,
        task=settings.task,
        synthetic=origin.synthetic,
        version=__version__,
    )
    return summarise(federation, origin, survey, vote, evaluation, federation.minutes.clock() - started), bundle
