"""What a site does in a round: the settings that the coordinator sends, and the class mix of its batches."""

from typing import Literal

import numpy as np

from fedsharc.core.records import Record, optional

Optimiser = Literal["adam", "rmsprop", "sgd"]
_MIN_REAL_SHARE = 0.5


class Descent(Record):
    optimiser: Optimiser
    learning_rate: float
    focal_alpha: tuple[float, ...]  # for each of the model's classes
    focal_gamma: float
    clip_norm: float  # 0: off
    weight_decay: float = optional(0.0)


class Personalisation(Record):
    method: Literal["head", "finetune", "ditto"]
    descent: Descent
    steps: int
    ditto_lambda: float
    seed: int


class LocalWork(Record):
    descent: Descent
    batch_size: int
    steps: int
    epochs: float  # above 0, passes over the rows take the place of `steps`
    smote_factors: tuple[float, ...]  # how many times larger each class becomes; 1: unchanged
    class_weights: tuple[float, ...]  # of one row of each class; the mean over the pooled rows is 1
    class_mix: tuple[float, ...]  # each class's share of the pooled weight
    proximal_mu: float  # FedProx; 0: off
    logit_adjustment: float  # multiple of the site's log class shares that is added to its logits; 0: off


def rehearsal_mix(own: np.ndarray, shared: np.ndarray, described: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of a batch in real rows, and in synthetic samples. Together they sum to 1.

    `own` is the site's class mix and `shared` the federation's. Real rows fill a class's place as far as
    they reach, so a site that holds the shared mix rehearses nothing. A class that has no synthetic samples, or
    that dominates the site, may take more than its place.
    """
    real = np.where(described, np.maximum(np.minimum(own, shared), _MIN_REAL_SHARE * own), own)
    lacking = np.maximum(shared - real, 0) * described
    if lacking.sum() < 1e-9:
        return real / real.sum(), np.zeros_like(real)
    return real, lacking / lacking.sum() * max(1 - real.sum(), 0)
