"""The settings of local training, as the coordinator sends them."""

from typing import Literal

from fedsharc.core.records import Record

Optimiser = Literal["adam", "rmsprop", "sgd"]


class Descent(Record):
    optimiser: Optimiser
    learning_rate: float
    focal_alpha: tuple[float, ...]  # for each of the model's classes
    focal_gamma: float
    clip_norm: float  # 0: off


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
