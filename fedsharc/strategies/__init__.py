"""What the coordinator does with a round's updates. An update is a site's trained weights less the shared ones.

FedProx, SCAFFOLD and logit adjustment change local training instead, through the settings that they imply.
"""

import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import trim_mean

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.records import Arrays
from fedsharc.shared.settings import Settings

# Reddi et al., "Adaptive Federated Optimization" (2021), Algorithm 2.
_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3
_SUMMED_STEPS = ("pooled_share", "refit_steps", "control_variates")


def momentum_step(update: np.ndarray, state: Arrays, settings: Settings) -> tuple[np.ndarray, Arrays]:
    """FedAvgM, which is FedAvg without momentum."""
    velocity = settings.server_momentum * state.get("velocity", 0) + update
    return settings.server_learning_rate * velocity, {"velocity": velocity}


@dataclass(frozen=True)
class Strategy:
    """`step` turns the combined update [weights] and its state into a change of the weights and a new state.

    `combine` turns the single updates [sites, weights], in the order of the sites' names, and the sites'
    weighted rows [sites] into one update. Without it the coordinator asks only for their weighted sum.
    """

    step: Callable[[np.ndarray, Arrays, Settings], tuple[np.ndarray, Arrays]] = momentum_step
    combine: Callable[[np.ndarray, np.ndarray, Settings], np.ndarray] | None = None


def _adaptive_step(
    drift: Callable[[np.ndarray, np.ndarray], np.ndarray], update: np.ndarray, state: Arrays, settings: Settings
) -> tuple[np.ndarray, Arrays]:
    mean = _BETA_1 * state.get("mean", 0) + (1 - _BETA_1) * update
    variance = state.get("variance", np.full_like(update, _TAU**2))
    variance = variance - (1 - _BETA_2) * drift(variance, update**2)
    return settings.server_learning_rate * mean / (np.sqrt(variance) + _TAU), {"mean": mean, "variance": variance}


def _adam_drift(variance: np.ndarray, square: np.ndarray) -> np.ndarray:
    return variance - square


def _yogi_drift(variance: np.ndarray, square: np.ndarray) -> np.ndarray:
    return square * np.sign(variance - square)


def _median(updates: np.ndarray, rows: np.ndarray, settings: Settings) -> np.ndarray:
    return np.median(updates, axis=0)


def _trimmed_mean(updates: np.ndarray, rows: np.ndarray, settings: Settings) -> np.ndarray:
    return trim_mean(updates, settings.distrusted_share, axis=0)


def _krum(updates: np.ndarray, rows: np.ndarray, settings: Settings) -> np.ndarray:
    """Blanchard et al. (2017): the update that is closest to its n - f - 2 nearest neighbours."""
    neighbours = max(len(updates) - int(settings.distrusted_share * len(updates)) - 2, 1)
    distances = np.sort(cdist(updates, updates, "sqeuclidean"), axis=1)
    return updates[distances[:, 1 : neighbours + 1].sum(axis=1).argmin()]


_STRATEGIES = {
    "fedadam": Strategy(step=partial(_adaptive_step, _adam_drift)),
    "fedyogi": Strategy(step=partial(_adaptive_step, _yogi_drift)),
    "median": Strategy(combine=_median),
    "trimmed-mean": Strategy(combine=_trimmed_mean),
    "krum": Strategy(combine=_krum),
}


def load_strategy(name: str) -> Strategy:
    """A built-in strategy, or the one that a Python file assigns to `strategy`. The file runs only here."""
    if not name.endswith(".py"):
        return _STRATEGIES.get(name, Strategy())
    try:
        found = runpy.run_path(name).get("strategy")
    except Exception as error:
        raise InputError(f"{name}: cannot be run ({type(error).__name__}: {error}). Correct the file.") from error
    if not isinstance(found, Strategy):
        raise InputError(f"{name}: defines no strategy. End it with `strategy = fedsharc.Strategy(...)`.")
    return found


def strategy_of(settings: Settings) -> Strategy:
    """Raises InputError if some replies would move the weights without passing through its `combine`."""
    strategy = load_strategy(settings.strategy)
    for name in _SUMMED_STEPS if strategy.combine else ():
        if getattr(settings, name):
            raise InputError(
                f"{name}: it moves the weights by a plain sum of the sites' replies, which would bypass the strategy "
                f"{Path(settings.strategy).name}. Remove it, or choose a strategy that takes the mean."
            )
    return strategy


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Around a call of a strategy, whose fault must fail its run and not a whole study."""
    try:
        yield
    except Exception as error:
        raise RunError(f"The strategy {name} failed ({type(error).__name__}: {error}). Correct it.") from error


def checked(vector: np.ndarray, weights: int) -> np.ndarray:
    if np.shape(vector) != (weights,) or not np.isfinite(vector).all():
        raise ValueError("its result is not one finite number per weight")
    return vector
