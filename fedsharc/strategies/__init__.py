"""How a round's updates become the next weights. An update is a site's trained weights less the shared ones.

Each file here is one `--strategy`, and assigns `strategy` as a user's own file does. It may also assign `defaults`,
the settings that choosing it brings. Every strategy but `default` also turns the default recipe's parts off.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError, RunError, located
from fedsharc.core.own_code import identity_of, is_own, own_part, title_of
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
class Round:
    """What a strategy's `step` or `combine` gets, if it has a fourth parameter.

    `index` counts from 0 up to `rounds`, anew in each training. `sites` names those that took part, in the order of
    `combine`'s updates. `params` are the strategy's own, `weights` the shared ones [weights], and `sums` the totals
    of what `local` returned.

    >>> decaying = fedsharc.Strategy(step=lambda update, state, settings, round: (update / (1 + round.index), state))
    """

    index: int
    rounds: int
    sites: tuple[str, ...]
    params: Mapping[str, Any]
    weights: np.ndarray
    sums: Arrays


@dataclass(frozen=True)
class Strategy:
    """A federated method: what a site does in a round, and how the coordinator turns the updates into the next weights.

    Pass it as `strategy`, or assign it to `strategy` in a file for `--strategy`. Every part may be left out.

    `step` takes the combined update [weights], its state (a dict of arrays, at first empty) and the settings. It
    returns the change of the weights [weights] and the next state. By default the change is the update.

    `combine` takes the single updates [sites, weights] in the order of the sites' names, their weighted rows [sites]
    and the settings, and returns one update [weights]. Without it, the coordinator sees only the weighted sum.
    Either may take a `Round` as well.

    `local` runs at each site in place of the usual steps, and gets a `LocalRound`. Whatever it leaves in that round's
    `model` is the site's update.

    `params` are its own settings with their defaults, which `--set params.NAME=VALUE` and a study can change.

    `sums(weights, classes)` gives the shapes of further arrays, by name, that `local` returns and the coordinator
    adds up. `broadcast` names the entries of `step`'s state that the sites get.

    The run raises RunError if a part fails, or does not return one finite number for each weight.

    >>> strategy = fedsharc.Strategy(step=lambda update, state, settings: (0.5 * update, state))
    """

    step: Callable[..., tuple[np.ndarray, Arrays]] = momentum_step
    combine: Callable[..., np.ndarray] | None = None
    local: Callable[[Any], Mapping[str, Any] | None] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    sums: Callable[[int, int], Mapping[str, int | Sequence[int]]] | None = None
    broadcast: Sequence[str] = ()


STRATEGIES = Registry[Strategy](__name__, "strategy")


def strategy_defaults(name: str) -> Mapping[str, Any]:
    """A user's file is not run for this, and brings none of its own."""
    own = getattr(STRATEGIES.module(name), "defaults", {}) if name in STRATEGIES.names else {}
    return {} if name == "default" else PARTS_OFF | own


def load_strategy(name: str) -> Strategy:
    """By a setting's value, or by an identity."""
    if not is_own(name) and "#" not in name:
        return STRATEGIES[name]
    if not isinstance(found := own_part(identity_of(name), "strategy"), Strategy):
        raise InputError(f"{title_of(name)}: defines no strategy. End it with `strategy = fedsharc.Strategy(...)`.")
    return found


def takes_param(name: str, param: str) -> bool:
    """A user's strategy that declares none takes any."""
    declared = load_strategy(name).params
    return param in declared or (is_own(name) and not declared)


def strategy_of(settings: Settings) -> Strategy:
    """Raises InputError if it lacks one of the `params`, or if some replies would bypass its `combine`."""
    strategy, title = load_strategy(settings.strategy), title_of(settings.strategy)
    for name in _SUMMED_STEPS if strategy.combine else ():
        if getattr(settings, name):
            raise InputError(
                f"{name}: it moves the weights by a plain sum of the sites' replies, which would bypass the strategy "
                f"{title}. Remove it, or choose a strategy that takes the mean."
            )
    for name in settings.params:
        if not takes_param(settings.strategy, name):
            raise InputError(
                f"params.{name}: the strategy {title} has {', '.join(strategy.params) or 'no params'}. Remove it."
            )
    for name, count in {"step": 3, "combine": 3, "local": 1, "sums": 2}.items():
        if (part := getattr(strategy, name)) and not any(
            _takes(part, count + more) for more in range(1 + (count == 3))
        ):
            raise InputError(f"{title}: its `{name}` must take {count} argument{'s' * (count > 1)}. Correct it.")
    if strategy.sums and not strategy.local:
        raise InputError(f"{title}: has `sums`, but no `local` to return them. Add that.")
    return strategy


def _takes(part: Callable[..., Any], count: int) -> bool:
    try:
        (signature := inspect.signature(part)).bind_partial(*range(count))
    except TypeError:
        return False
    return all(
        each.default is not each.empty or each.kind != each.POSITIONAL_OR_KEYWORD
        for each in list(signature.parameters.values())[count:]
    )


def call_part(part: Callable[..., Any], *arguments: Any, round: Round) -> Any:
    """With the round, if it has a place for it: a parameter of that name, or a fourth without a default."""
    parameters = inspect.signature(part).parameters
    if "round" in parameters:
        return part(*arguments, round=round)
    needed = [
        each for each in parameters.values() if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    return part(*arguments, *[round] * (len(needed) > len(arguments)))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Around a call of a strategy, whose fault must fail its run and not a whole study."""
    try:
        yield
    except Exception as error:
        raise RunError(f"The strategy {name} failed ({located(error)}). Correct it, and start a new run.") from error


def checked(vector: np.ndarray, weights: int) -> np.ndarray:
    if np.shape(vector) != (weights,) or not np.isfinite(vector).all():
        raise ValueError("its result is not one finite number per weight")
    return vector
