"""Stages 3 and 5 for the network: rounds of local training, and a step along the mean update."""

import math
from collections.abc import Sequence

import numpy as np

from fedsharc.server.federation import Federation
from fedsharc.server.survey import Survey
from fedsharc.shared.messages import TrainNetwork
from fedsharc.shared.metrics import macro_f1
from fedsharc.shared.models.layers import initial_weights
from fedsharc.shared.models.network import Architecture, Network
from fedsharc.shared.models.oversampling import smote_factors
from fedsharc.shared.models.work import Descent, LocalWork
from fedsharc.shared.records import Arrays
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings

_QUORUM = 0.5


def train_network(
    federation: Federation, survey: Survey, settings: Settings, features: Sequence[str], stage: str
) -> tuple[Network, list[RoundScores]]:
    network = new_network(survey, settings, features)
    velocity, history = np.zeros(network.parameters), []
    with federation.stage(stage, settings.rounds):
        for index in range(settings.rounds):
            question = TrainNetwork(
                classes=len(survey.task_classes),
                network=network,
                work=local_work(survey.class_rows, settings, index),
                seed=settings.training_seed,
                round=index,
            )
            totals = federation.total(question, _QUORUM)
            velocity = settings.server_momentum * velocity + totals["update"] / max(totals["rows"][0], 1)
            network = network.with_vector(network.vector() + velocity)
            history.append(_round_scores(index, totals))
    for name, sites in zip(survey.classes, totals["smote_skipped"], strict=True):
        if sites:
            federation.notice(f"SMOTE skipped {name} at {sites} site(s) that hold only one row of it.")
    return network, history


def new_network(survey: Survey, settings: Settings, features: Sequence[str]) -> Network:
    shape = Architecture.of_size(
        settings.size, len(features), len(survey.classes), settings.tables, settings.direct_path
    )
    return Network(
        features=tuple(features),
        classes=survey.classes,
        encoding=survey.encoding.select(survey.places(features)),
        architecture=shape,
        weights=initial_weights(shape, np.random.default_rng(settings.training_seed)),
    )


def local_work(class_rows: np.ndarray, settings: Settings, round_index: int) -> LocalWork:
    factors = smote_factors(class_rows) if settings.smote else (1.0,) * len(class_rows)
    decay = (1 + math.cos(math.pi * round_index / settings.rounds)) / 2 if settings.schedule == "cosine" else 1
    descent = Descent(
        optimiser=settings.optimiser,
        learning_rate=settings.learning_rate * decay,
        focal_alpha=_focal_alpha(class_rows * factors, settings.balance),
        focal_gamma=settings.focal_gamma,
        clip_norm=settings.clip_norm,
    )
    if round_index >= settings.rounds - math.ceil(settings.fine_tune_share * settings.rounds):
        # The paper's last epochs: Adam, and larger alphas for the small classes. It gives no values.
        raised = _focal_alpha(class_rows * factors, settings.balance + 0.5)
        descent = descent.replace(optimiser="adam", learning_rate=descent.learning_rate / 2, focal_alpha=raised)
    # Grows with the root of the pooled rows, to the paper's 2,048 at half a million.
    automatic = 2 ** int(np.clip(round(math.log2(2 * math.sqrt(class_rows.sum()))), 5, 11))
    return LocalWork(
        descent=descent,
        batch_size=settings.batch_size or automatic,
        epochs=settings.local_epochs,
        smote_factors=factors,
    )


def _focal_alpha(class_rows: np.ndarray, power: float) -> tuple[float, ...]:
    """Each class's rows to the minus `power`, scaled so that the mean over rows is 1."""
    alpha = class_rows**-power
    return tuple((alpha / np.average(alpha, weights=class_rows)).tolist())


def _round_scores(round_index: int, totals: Arrays) -> RoundScores:
    confusion = totals["validation_confusion"]
    rows = max(confusion.sum(), 1)
    return RoundScores(
        round=round_index,
        training_loss=totals["training_loss"][0] / max(totals["rows"][0], 1),
        validation_loss=totals["validation_loss"][0] / rows,
        validation_macro_f1=macro_f1(confusion),
        validation_accuracy=np.trace(confusion) / rows,
    )
