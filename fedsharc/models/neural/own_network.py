"""Any `nn.Module`, in the built-in form: `hidden`, then a linear `output` that can be refitted and shifted."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

_MAX_REFITTED = 2048  # weights of a last layer, whose Hessian grows with their square


class OwnNetwork(nn.Module):
    def __init__(self, build: Callable[[int, int], nn.Module], features: int, classes: int, is_ranked: bool) -> None:
        super().__init__()
        self.body, self._is_ranked = build(features, classes), is_ranked
        if not isinstance(self.body, nn.Module):
            raise TypeError(f"`build` returned a {type(self.body).__name__}, and no nn.Module")
        self.body.eval()
        rows = torch.randn(3, features)
        logits = self.body(rows)  # which also gives lazy layers their shapes
        if not isinstance(logits, Tensor) or logits.shape != (3, classes):
            found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise ValueError(f"for 3 rows it returns {found}, and not logits [3, {classes}]")
        self.head_name: str | None = None  # where the output layer stood in the body
        self.output = self._detach_head(rows, logits) or _identity_layer(classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs))

    def hidden(self, inputs: Tensor) -> Tensor:
        """What the last layer sees."""
        return self.body(self.standardised(inputs))

    def standardised(self, inputs: Tensor) -> Tensor:
        return (inputs - 0.5) * math.sqrt(12) if self._is_ranked else inputs

    def take_apart(self) -> nn.Module:
        """The user's module as they wrote it, with its head back in place. This one is of no use afterwards."""
        if self.head_name is not None:
            self.set_submodule(f"body.{self.head_name}".rstrip("."), self.output)
        return self.body

    def load_written(self, written: nn.Module) -> None:
        """The state of a module like the one that `take_apart` gives."""
        head = None if self.head_name is None else f"{self.head_name}.".lstrip(".")
        state = {
            f"output.{name.removeprefix(head)}" if head is not None and name.startswith(head) else f"body.{name}": value
            for name, value in written.state_dict().items()
        }
        self.load_state_dict(state | (self.output.state_dict(prefix="output.") if head is None else {}))

    def _detach_head(self, rows: Tensor, logits: Tensor) -> nn.Linear | None:
        """Takes the last linear layer out of the body, if the logits are just its output."""
        for name, layer in reversed(list(self.body.named_modules())):
            if type(layer) is not nn.Linear or layer.out_features != logits.shape[1] or layer.bias is None:
                continue
            is_shared = any(
                weight is layer.weight
                for own, weight in self.body.named_parameters(remove_duplicate=False)
                if own != f"{name}.weight".lstrip(".")
            )
            if is_shared or layer.weight.numel() > _MAX_REFITTED or not layer.weight.requires_grad:
                continue
            path = f"body.{name}".rstrip(".")
            self.set_submodule(path, nn.Identity())
            with suppress(Exception):
                if torch.equal(layer(self.body(rows)), logits):
                    self.head_name = name
                    return layer
            self.set_submodule(path, layer)
        return None


def _identity_layer(classes: int) -> nn.Linear:
    """Gradient descent leaves it alone, so that the network trains as it was written."""
    layer = nn.Linear(classes, classes).requires_grad_(False)
    nn.init.eye_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
