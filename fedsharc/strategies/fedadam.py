"""FedAdam (Reddi et al., 2021, Algorithm 2): an adaptive step on the mean update."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.shared.settings import Settings
from fedsharc.strategies import Strategy

_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3


def adaptive_step(
    drift: Callable[[np.ndarray, np.ndarray], np.ndarray], update: np.ndarray, state: Arrays, settings: Settings
) -> tuple[np.ndarray, Arrays]:
    mean = _BETA_1 * state.get("mean", 0) + (1 - _BETA_1) * update
    variance = state.get("variance", np.full_like(update, _TAU**2))
    variance = variance - (1 - _BETA_2) * drift(variance, update**2)
    return settings.server_learning_rate * mean / (np.sqrt(variance) + _TAU), {"mean": mean, "variance": variance}


strategy = Strategy(step=partial(adaptive_step, lambda variance, square: variance - square))
defaults = {"server_learning_rate": 0.01}
