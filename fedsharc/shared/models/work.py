"""The settings of local training, as the coordinator sends them."""

from typing import Literal

from fedsharc.shared.records import Record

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
    epochs: float
    smote_factors: tuple[float, ...]  # how many times larger each class becomes; 1: unchanged
