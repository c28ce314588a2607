"""How a round's updates become the next weights. An update is a site's trained weights less the shared ones.

Each file here is one `--strategy`, and assigns `strategy` as a user's own file does. It may also assign `defaults`,
the settings that choosing it brings. Every strategy but `default` also turns the default recipe's parts off.
"""

import runpy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.records import Arrays
from fedsharc.core.registry import Registry
from fedsharc.shared.recipes import PARTS_OFF
from fedsharc.shared.settings import Settings

_SUMMED_STEPS = ("pooled_share", "refit_steps", "control_variates")


def momentum_step(update: np.ndarray, state: Arrays, settings: Settings) -> tuple[np.ndarray, Arrays]:
    """FedAvgM, which is FedAvg without momentum."""
    velocity = settings.server_momentum * state.get("velocity", 0) + update
    return settings.server_learning_rate * velocity, {"velocity": velocity}


@dataclass(frozen=True)
class Strategy:
    """How the coordinator turns a round's updates into a change of the network's weights.

    Assign one to `strategy` in a Python file, and pass the file as `--strategy`.

    `step` takes the combined update [weights], its state (a dict of arrays, at first empty) and the settings. It
    returns the change of the weights [weights] and the next state. By default the change is the update.

    `combine` takes the single updates [sites, weights] in the order of the sites' names, their weighted rows [sites]
    and the settings, and returns one update [weights]. Without it, the coordinator sees only the weighted sum.

    The run raises RunError if either fails, or does not return one finite number for each weight.

    >>> strategy = fedsharc.Strategy(step=lambda update, state, settings: (0.5 * update, state))
    """

    step: Callable[[np.ndarray, Arrays, Settings], tuple[np.ndarray, Arrays]] = momentum_step
    combine: Callable[[np.ndarray, np.ndarray, Settings], np.ndarray] | None = None


STRATEGIES = Registry[Strategy](__name__, "strategy")


def strategy_defaults(name: str) -> Mapping[str, Any]:
    """A user's file is not run for this, and brings none of its own."""
    own = getattr(STRATEGIES.module(name), "defaults", {}) if name in STRATEGIES.names else {}
    return {} if name == "default" else PARTS_OFF | own


def load_strategy(name: str) -> Strategy:
    """A built-in strategy, or the one that a Python file assigns to `strategy`. The file runs only here."""
    if not name.endswith(".py"):
        return STRATEGIES[name]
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
