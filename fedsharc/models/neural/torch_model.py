"""A user's own network or loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.own_code import own_part, title_of


@dataclass(frozen=True)
class TorchModel:
    """A network, a loss or both of your own. Pass it as `model`, or assign it to `model` in a file for `--model`.

    `build(features, classes)` returns a new `torch.nn.Module` that turns float32 [rows, features] into logits
    [rows, classes]. Each feature comes with a mean of 0 and a deviation of 1. Without it, the network is the
    built-in one.

    `loss(logits, labels)` returns one value for each row, [rows]. Without it, the loss is focal.

    The run raises InputError before training if either cannot work, and says why.

    >>> linear = fedsharc.TorchModel(lambda features, classes: torch.nn.Linear(features, classes))
    """

    build: Callable[[int, int], Any] | None = None
    loss: Callable[[Any, Any], Any] | None = None


def torch_model(identity: str) -> TorchModel:
    found = own_part(identity, "model")
    if not isinstance(found, TorchModel):
        raise InputError(f"{title_of(identity)}: is no model. Give `model = fedsharc.TorchModel(build)`.")
    if hasattr(found.build, "state_dict") and not isinstance(found.build, type):
        raise InputError(
            f"{title_of(identity)}: `build` is a finished module, but the vote decides the number of features. "
            "Give a function of `features` and `classes` that makes one."
        )
    return found
