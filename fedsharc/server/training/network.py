"""Stages 3 and 5 for a network: a warm start, local rounds, FedSGD rounds, then the last layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fedsharc.core.own_code import identity_of, is_own, title_of
from fedsharc.features.encoding import Encoding
from fedsharc.models.neural.architecture import Architecture, OwnArchitecture, scaled
from fedsharc.models.neural.contract import check_network, refusing
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import Shape, initial_state
from fedsharc.models.neural.torch_model import TorchModel, torch_model
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.stages.survey import Survey
from fedsharc.server.training.fedsgd import take_fedsgd_rounds
from fedsharc.server.training.last_layer import refit_last_layer
from fedsharc.server.training.local_rounds import take_local_rounds
from fedsharc.server.training.trainer import Trainer, Updater, adjust_logits
from fedsharc.server.training.warm_start import warm_start
from fedsharc.shared.messages.question import Consent
from fedsharc.shared.settings import Settings
from fedsharc.strategies import load_strategy

_REMINDER = 0.3  # of the warm start, for a network that has merely lost some features


def train_network(state: RunState, stage: str) -> Trained:
    settings, previous = state.settings, state.previous and state.previous.model
    # Training is on the kept rows, so the teacher's correction for the cap comes off again.
    is_warm = isinstance(previous, Network) and settings.warm_retrain
    teacher = cast(Network, previous).shifted(-state.survey.cap_offsets) if is_warm else None
    network = new_network(state.survey, settings, state.features, teacher)
    keeps_weights = teacher is not None and isinstance(teacher.architecture, Architecture)

    def warmed() -> Network:
        if not (state.mixtures and settings.warm_start_steps):
            return network
        steps = math.ceil(settings.warm_start_steps * (_REMINDER if keeps_weights else 1))
        mixtures = state.mixtures.select((teacher or network).features)
        taught = (lambda values, _: teacher.probabilities(values, settings.hardware())) if teacher else None
        return state.federation.own_result(
            Network, partial(warm_start, network, mixtures, settings.replace(warm_start_steps=steps), taught)
        )

    rounds = settings.split_rounds(is_warm, state.survey.class_rows.sum())
    return _train_from(state, warmed, stage, *rounds, keeps_weights)


def _train_from(
    state: RunState,
    start: Callable[[], Network],
    stage: str,
    local_rounds: int,
    fedsgd_rounds: int,
    keeps_weights: bool,
) -> Trained:
    federation, settings = state.federation, state.settings
    local_exchanges = local_rounds * (1 + (settings.participation < 1))
    with federation.stage(stage, local_exchanges + fedsgd_rounds + settings.refit_steps + settings.shift_logits):
        trained = take_local_rounds(state, start(), local_rounds, stage)
        if fedsgd_rounds:
            trained = take_fedsgd_rounds(state, trained, fedsgd_rounds, stage, keeps_weights)
        if local_rounds and not trained.rounds_kept and not settings.from_run:
            federation.notice(f"In the stage '{stage}', no round improved the validation loss, so none was kept.")
        return replace(trained, model=adjust_logits(state, refit_last_layer(state, cast(Network, trained.model))))


def _continue(state: RunState, network: Network, stage: str) -> Trained:
    return _train_from(state, lambda: network, stage, *state.settings.split_rounds(False), keeps_weights=True)


def _widen(network: Network, features: Sequence[str], state: RunState, _: object) -> Network:
    if not features:
        return network
    encoding = state.survey.encoding.select(state.survey.places(features))
    return network.widened(features, encoding, np.random.default_rng(state.settings.training_seed))


def _rejoin(whole: Network, trained: Network) -> Network:
    layer = whole.last_layer
    layer[list(map(whole.classes.index, trained.classes))] = trained.last_layer
    return trained.with_classes(whole.classes).with_last_layer(layer)


def new_network(
    survey: Survey, settings: Settings, features: Sequence[str], previous: Network | None = None, **embeddings: int
) -> Network:
    """It keeps what a `previous` one learned of these features, if its layers are the built-in ones."""
    if previous and isinstance(previous.architecture, Architecture):
        return previous.restricted(features)
    return _untrained(settings, features, survey.classes, survey.encoding.select(survey.places(features)), **embeddings)


def _untrained(
    settings: Settings, features: Sequence[str], classes: Sequence[str], encoding: Encoding, **embeddings: int
) -> Network:
    shape: Shape
    name = identity_of(settings.model)
    own = torch_model(name) if is_own(settings.model) else TorchModel(settings.spec.variant.get("build"))
    if own.build:
        shape = OwnArchitecture(
            name=name, features=len(features), classes=len(classes), is_ranked=settings.encoding == "rank"
        )
    else:
        shape = Architecture.of_size(
            settings.size, len(features), len(classes), settings.tables, settings.direct_path, settings.width
        )
        variant = {
            key: scaled(value, settings.width) if key == "direct" else value
            for key, value in settings.spec.variant.items()
        }
        shape = shape.replace(**variant, **(embeddings if settings.tables else {}), dropout=settings.dropout)
    with refusing(title_of(name), f"built for {len(features)} features and {len(classes)} classes"):
        state = initial_state(shape, np.random.default_rng(settings.training_seed))
    loss = name if own.loss else ""
    return Network(
        features=tuple(features), classes=tuple(classes), encoding=encoding, architecture=shape, loss=loss, **state
    )


def try_network(settings: Settings, features: Sequence[str], classes: Sequence[str], encoding: Encoding) -> None:
    """Raises InputError if the user's model cannot work at that size."""
    network = _untrained(settings, features, classes, encoding)
    check_network(network, title_of(settings.model), settings.hardware(), settings.is_private)


def _most_exchanges(settings: Settings, is_first: bool) -> int:
    return sum(settings.split_rounds(settings.warm_retrain and not is_first)) + settings.refit_steps


def _consents(settings: Settings) -> list[Consent]:
    return ["single_updates"] if load_strategy(settings.strategy).combine else []


trainer = Trainer(train_network, _most_exchanges, _consents, Updater(_widen, warm_start, _continue, _rejoin))
