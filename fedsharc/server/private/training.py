"""Stages 3 and 5: DP-SGD. A round is one step on the sum of all sites' gradients, so their skew does not matter."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fedsharc.server.federation import Federation
from fedsharc.server.private.purse import Purse
from fedsharc.server.private.scoring import noised_confusions
from fedsharc.server.survey import Survey
from fedsharc.server.training import Trained
from fedsharc.server.warm_start import warm_start
from fedsharc.shared.messages import NoisedGradient
from fedsharc.shared.metrics import accuracy, macro_f1
from fedsharc.shared.mixtures import Mixture, Mixtures
from fedsharc.shared.models.layers import initial_weights
from fedsharc.shared.models.model import Model
from fedsharc.shared.models.network import Architecture, Network
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings

_QUORUM = 0.5
_RETRAINING = 0.25  # of the first training's rounds, and so of its budget
_SPARE_ROUNDS = 1  # for one that is asked anew, as after resuming on another processor
_MONITORED = 4  # rounds of each training
_BATCH_SHARE, _LARGEST_BATCH = 0.04, 8192
_SHIFTS = (0.0, -0.15, 0.15, -0.3, 0.3)  # multiples of the log class shares, the mildest first
# Each weight takes its share of the noise, so the tables and the direct path are small.
_TABLES, _DIRECT = {"table_levels": 16, "table_width": 4}, 64


def train_privately(
    federation: Federation,
    purse: Purse,
    survey: Survey,
    settings: Settings,
    features: Sequence[str],
    stage: str,
    previous: Model | None,
) -> Trained:
    later_rounds, rows = math.ceil(_RETRAINING * settings.rounds), survey.class_rows.sum()
    rounds, planned = later_rounds if previous else settings.rounds, settings.rounds + later_rounds * (purse.models - 1)
    rate = min((settings.batch_size or min(_BATCH_SHARE * rows, _LARGEST_BATCH)) / rows, 1)
    log_shares = np.log(survey.class_rows / rows)
    with federation.stage(stage, rounds + _MONITORED + settings.shift_logits):
        network = _start(survey, settings, features, previous)
        question = NoisedGradient(
            training=stage,
            round=0,
            network=network,
            # Weights for the rare classes would be clipped away. An offset to their logits is not.
            logit_offsets=settings.balance * log_shares,
            focal_gamma=settings.focal_gamma,
            clip_norm=settings.clip_norm,
            **purse.terms("gradients", sample_rate=rate, count=planned + _SPARE_ROUNDS),
        )
        weights, history = torch.tensor(network.vector()), []
        optimiser = torch.optim.Adam([weights], betas=(0.9, 0.99))
        monitored = {rounds * place // _MONITORED for place in range(_MONITORED)}
        for index in range(rounds):
            if index in monitored:
                terms = purse.terms("monitoring", 1 / purse.models, count=_MONITORED)
                (confusion,), _ = noised_confusions(purse, survey, network, "validation", f"{stage} {index}", terms)
                history.append(_round_scores(index, confusion))
            totals, _ = purse.total(question.replace(round=index, network=network), _QUORUM)
            peak = settings.learning_rate * (_RETRAINING if previous else 1)
            optimiser.param_groups[0]["lr"] = peak * min((index + 1) / 10, 1) * (1 - index / rounds)
            weights.grad = torch.tensor(totals["gradient"] / (rate * rows), dtype=torch.float32)
            optimiser.step()
            network = network.with_vector(weights.numpy())
        if settings.shift_logits:
            offsets, terms = np.outer(_SHIFTS, log_shares), purse.terms("shifts", 1 / purse.models)
            confusions, _ = noised_confusions(purse, survey, network, "validation", f"{stage} shifts", terms, offsets)
            network = network.shifted(offsets[np.argmax([macro_f1(confusion) for confusion in confusions])])
    return Trained(network, history, rounds)


def _start(survey: Survey, settings: Settings, features: Sequence[str], previous: Model | None) -> Network:
    teacher = previous if isinstance(previous, Network) and settings.warm_retrain else None
    network = teacher.restricted(features) if teacher else _new_network(survey, settings, features)
    if not settings.warm_start_steps:
        return network
    # Covariances would drown in the noise, so each column of a stand-in is drawn on its own, from its histogram.
    columns = len(survey.features)
    unrelated = Mixture(weights=np.ones(1), means=np.zeros((1, columns)), covariances=np.eye(columns)[None])
    mixtures = Mixtures(
        features=survey.features, distribution=survey.distribution, by_class=(unrelated,) * len(survey.classes)
    )
    return warm_start(network, mixtures, settings, teacher)


def _new_network(survey: Survey, settings: Settings, features: Sequence[str]) -> Network:
    shape = Architecture.of_size(
        settings.size, len(features), len(survey.classes), settings.tables, settings.direct_path
    )
    shape = shape.replace(direct=min(shape.direct, _DIRECT), **(_TABLES if settings.tables else {}))
    return Network(
        features=tuple(features),
        classes=survey.classes,
        encoding=survey.encoding.select(survey.places(features)),
        architecture=shape,
        weights=initial_weights(shape, np.random.default_rng(settings.training_seed)),
    )


def _round_scores(index: int, confusion: np.ndarray) -> RoundScores:
    return RoundScores(
        round=index,
        training_loss=None,
        validation_loss=None,
        validation_macro_f1=macro_f1(confusion),
        validation_accuracy=accuracy(confusion),
    )
