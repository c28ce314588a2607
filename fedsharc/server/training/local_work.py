"""What the settings ask of each site in one round."""

import math

import numpy as np

from fedsharc.models.neural.local_work import Descent, LocalWork
from fedsharc.models.smote import smote_factors
from fedsharc.server.training.trainer import class_weights
from fedsharc.shared.settings import Settings


def local_work(class_rows: np.ndarray, settings: Settings, round_index: int) -> LocalWork:
    factors = smote_factors(class_rows) if settings.smote else (1.0,) * len(class_rows)
    decay = (1 + math.cos(math.pi * round_index / settings.rounds)) / 2 if settings.schedule == "cosine" else 1
    descent = Descent(
        optimiser=settings.optimiser,
        learning_rate=settings.learning_rate * decay,
        focal_alpha=(1.0,) * len(class_rows),
        focal_gamma=settings.focal_gamma,
        clip_norm=settings.clip_norm,
    )
    if round_index >= settings.rounds - math.ceil(settings.fine_tune_share * settings.rounds):
        # The paper's last epochs: Adam, and larger alphas for the small classes. It gives no values.
        raised = tuple(class_weights(class_rows * factors, 0.5).tolist())
        descent = descent.replace(optimiser="adam", learning_rate=descent.learning_rate / 2, focal_alpha=raised)
    weights = class_weights(class_rows * factors, settings.balance)
    return LocalWork(
        descent=descent,
        batch_size=settings.batch_size or _automatic_batch(int(class_rows.sum()), settings.sites),
        steps=settings.local_steps,
        epochs=settings.local_epochs,
        smote_factors=factors,
        class_weights=weights.tolist(),
        class_mix=(weights * class_rows * factors / (class_rows @ factors)).tolist(),
        proximal_mu=settings.proximal_mu,
        logit_adjustment=settings.logit_adjustment,
    )


def _automatic_batch(rows: int, sites: int) -> int:
    """The sites together take about 20 times the root of the rows in a step, however many they are."""
    return 2 ** int(np.clip(round(math.log2(20 * math.sqrt(rows) / sites)), 5, 11))
