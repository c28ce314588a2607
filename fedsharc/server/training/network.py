"""Stages 3 and 5 for a network: a warm start, local rounds, FedSGD rounds, then the last layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fedsharc.models.neural.architecture import Architecture, CatalogArchitecture
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import initial_weights
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.fedsgd import take_fedsgd_rounds
from fedsharc.server.training.last_layer import refit_last_layer
from fedsharc.server.training.local_rounds import take_local_rounds
from fedsharc.server.training.trainer import Trainer, adjust_logits
from fedsharc.server.training.warm_start import warm_start
from fedsharc.shared.messages.question import Consent
from fedsharc.shared.settings import Settings
from fedsharc.strategies import load_strategy


def train_network(state: RunState, stage: str) -> Trained:
    federation, settings, previous = state.federation, state.settings, state.previous and state.previous.model
    # Training is on the kept rows, so the teacher's correction for the cap comes off again.
    is_warm = isinstance(previous, Network) and settings.warm_retrain
    teacher = cast(Network, previous).shifted(-state.survey.cap_offsets) if is_warm else None
    network = new_network(state.survey, settings, state.features, teacher)
    local_rounds, fedsgd_rounds = settings.split_rounds(is_warm)
    with federation.stage(stage, local_rounds + fedsgd_rounds + settings.refit_steps + settings.shift_logits):
        if state.mixtures and settings.warm_start_steps:
            network = federation.own_result(Network, partial(warm_start, network, state.mixtures, settings, teacher))
        trained = take_local_rounds(state, network, local_rounds, stage)
        if fedsgd_rounds:
            trained = take_fedsgd_rounds(state, trained, fedsgd_rounds, stage)
        if not trained.rounds_kept:
            federation.notice(f"In the stage '{stage}', no round improved the validation loss, so none was kept.")
        return replace(trained, model=adjust_logits(state, refit_last_layer(state, cast(Network, trained.model))))


def new_network(
    survey: Survey, settings: Settings, features: Sequence[str], previous: Network | None = None, **embeddings: int
) -> Network:
    """It keeps what a `previous` one learned of these features, if its layers are the built-in ones."""
    shape: Architecture | CatalogArchitecture
    if "build" in settings.spec.variant:
        shape = CatalogArchitecture(name=settings.model, features=len(features), classes=len(survey.classes))
    elif previous:
        return previous.restricted(features)
    else:
        shape = Architecture.of_size(
            settings.size, len(features), len(survey.classes), settings.tables, settings.direct_path
        )
        shape = shape.replace(**settings.spec.variant, **(embeddings if settings.tables else {}))
    return Network(
        features=tuple(features),
        classes=survey.classes,
        encoding=survey.encoding.select(survey.places(features)),
        architecture=shape,
        weights=initial_weights(shape, np.random.default_rng(settings.training_seed)),
    )


def _most_exchanges(settings: Settings, is_first: bool) -> int:
    return sum(settings.split_rounds(settings.warm_retrain and not is_first)) + settings.refit_steps


def _consents(settings: Settings) -> list[Consent]:
    return ["single_updates"] if load_strategy(settings.strategy).combine else []


trainer = Trainer(train_network, _most_exchanges, _consents)
