"""Each row's gradient, clipped and summed, for DP-SGD.

Every layer of the built-in network is a matrix product, applied at one or more positions of a row. A row's gradient is
the sum over those positions of the outer product of the layer's input and its output's gradient. Its length and any
weighted sum of rows follow from the two factors, so the gradients themselves are never held (Li et al., ICLR 2022).
Any other module has its rows' gradients worked out one by one, and a test holds the two equal.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru, Convolution, FeatureEmbeddings, windows
from fedsharc.models.neural.descent import Examples, flat_gradient, row_losses, sorted_parameters
from fedsharc.models.neural.runtime import ROWS_AT_ONCE

_SLACK = 1.0001  # for rounding in float32, so that no row is longer than its bound
_EMBEDDINGS = "tables.steps"

# For each weight, its inputs [rows, positions, inputs] and its output's gradients [rows, positions, outputs].
Factors = dict[str, tuple[Tensor, Tensor]]
Loss = Callable[[Tensor, Tensor], Tensor]


def clipped_gradient_sum(
    module: nn.Module, examples: Examples, logit_offsets: np.ndarray, focal_gamma: float, clip_norm: float
) -> np.ndarray:
    """In the order of `Network.vector`, and in units of `clip_norm`, so that no row adds more than 1."""
    total, device = np.zeros(sum(weight.numel() for weight in sorted_parameters(module))), examples.inputs.device
    offsets = torch.tensor(logit_offsets, dtype=torch.float32, device=device)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return row_losses(module, logits + offsets, labels, torch.ones_like(offsets), focal_gamma).sum()

    for start in range(0, len(examples), ROWS_AT_ONCE[device.type]):
        batch = examples[start : start + ROWS_AT_ONCE[device.type]]
        factors = (_factorise if isinstance(module, CnnAttentionGru) else _row_by_row)(module, batch, loss)
        scales = 1 / (_SLACK * _squared_norms(factors).sqrt().clamp(min=clip_norm))
        if not (is_finite := scales > 0).all():
            # A row that overflows must add nothing, and not spoil the sum of the others.
            factors = {name: (inputs[is_finite], outputs[is_finite]) for name, (inputs, outputs) in factors.items()}
        total += _weighted_sum(factors, scales[is_finite]).cpu().numpy()
    return total


def _row_by_row(module: nn.Module, examples: Examples, loss: Loss) -> Factors:
    """As one weight, whose input is 1."""

    def of_row(weights: dict[str, Tensor], inputs: Tensor, label: Tensor) -> Tensor:
        return loss(torch.func.functional_call(module, weights, inputs[None]), label[None])

    weights = {name: each.detach() for name, each in sorted(module.named_parameters()) if each.requires_grad}
    if _can_map(module, of_row, weights, examples):
        gradients = torch.vmap(torch.func.grad(of_row), (None, 0, 0))(weights, examples.inputs, examples.labels)
        vectors = torch.cat([gradients[name].reshape(len(examples), -1) for name in weights], dim=1)[:, None]
    else:
        rows = (examples[row : row + 1] for row in range(len(examples)))
        parameters = sorted_parameters(module)
        vectors = torch.stack([flat_gradient(loss(module(row.inputs), row.labels), parameters) for row in rows])[
            :, None
        ]
    return {"all": (torch.ones_like(vectors[..., :1]), vectors)}


def _can_map(module: nn.Module, of_row: Callable[..., Tensor], weights: dict[str, Tensor], examples: Examples) -> bool:
    """Whether `torch.vmap` knows its layers, as it does not all recurrent ones. It is tried once, on no real row."""
    if "can_map" not in vars(module):
        blank = examples.inputs.new_zeros(2, examples.inputs.shape[1]), examples.labels.new_zeros(2)
        try:
            torch.vmap(torch.func.grad(of_row), (None, 0, 0))(weights, *blank)
            vars(module)["can_map"] = True
        except Exception:
            vars(module)["can_map"] = False
    return vars(module)["can_map"]


def _factorise(module: nn.Module, examples: Examples, loss: Loss) -> Factors:
    """Runs the module's own forward pass, with each layer noting its products on a tape."""
    tape = _Tape(module)
    with ExitStack() as stack:
        for name, layer in module.named_modules():
            if type(layer) in _TAPED:
                vars(layer)["forward"] = partial(_TAPED[type(layer)], tape, name, layer)
                stack.callback(vars(layer).pop, "forward")
        total = loss(module(examples.inputs), examples.labels)
    gradients = iter(torch.autograd.grad(total, [output for uses in tape.uses.values() for _, output in uses]))
    return {
        name: (_joined([inputs for inputs, _ in uses]), _joined([next(gradients) for _ in uses]))
        for name, uses in tape.uses.items()
    }


def _squared_norms(factors: Factors) -> Tensor:
    """[rows]"""
    terms = []
    for name, (inputs, gradients) in factors.items():
        (_, positions, width), outputs = inputs.shape, gradients.shape[2]
        if name == _EMBEDDINGS or positions == 1:
            # Each position of the embeddings has weights of its own.
            terms.append((inputs.square().sum(2) * gradients.square().sum(2)).sum(1))
        elif positions * (width + outputs) < width * outputs:
            terms.append(((inputs @ inputs.mT) * (gradients @ gradients.mT)).sum((1, 2)).clamp(min=0))
        else:
            terms.append((gradients.mT @ inputs).square().sum((1, 2)))
        if "weight" in name:
            terms.append(gradients.sum(1).square().sum(1))  # the bias
    return torch.stack(terms).sum(0)


def _weighted_sum(factors: Factors, row_weights: Tensor) -> Tensor:
    pieces = {}
    for name, (inputs, unweighted) in factors.items():
        gradients = unweighted * row_weights[:, None, None]
        if name == _EMBEDDINGS:
            pieces[name] = inputs.permute(1, 2, 0) @ gradients.transpose(0, 1)
        else:
            product = gradients.flatten(0, 1).T @ inputs.flatten(0, 1)
            pieces[name] = product.unflatten(1, (3, -1)).mT if _is_kernel(name) else product
        if "weight" in name:
            pieces[name.replace("weight", "bias")] = gradients.sum((0, 1))
    return torch.cat([pieces[name].flatten() for name in sorted(pieces)])


class _Tape:
    """Notes the input and the output of each use of a weight."""

    def __init__(self, module: nn.Module) -> None:
        self._weights = {name: weight.detach() for name, weight in module.named_parameters()}
        self.uses: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def linear(self, name: str, layer: nn.Linear, inputs: Tensor) -> Tensor:
        output = self._product(f"{name}.weight", inputs.reshape(len(inputs), -1, layer.in_features))
        return output.view(*inputs.shape[:-1], -1)

    def convolution(self, name: str, layer: Convolution, image: Tensor) -> Tensor:
        return self._product(f"{name}.weight", windows(image[:, :, 0].mT))[:, None].permute(0, 3, 1, 2)

    def gru(self, name: str, layer: nn.GRU, sequence: Tensor) -> tuple[None, Tensor]:
        """Its last state alone, by the equations of `torch.nn.GRU`."""
        state = sequence.new_zeros(len(sequence), 1, layer.hidden_size)
        sizes = [2 * layer.hidden_size, layer.hidden_size]
        for step in self._product(f"{name}.weight_ih_l0", sequence).split(1, dim=1):
            input_gates, input_new = step.split(sizes, dim=2)
            state_gates, state_new = self._product(f"{name}.weight_hh_l0", state).split(sizes, dim=2)
            reset, update = (input_gates + state_gates).sigmoid().chunk(2, dim=2)
            state = (input_new + reset * state_new).tanh().lerp(state, update)
        return None, state.transpose(0, 1)

    def embeddings(self, name: str, layer: FeatureEmbeddings, ranks: Tensor) -> Tensor:
        """A level's vector is linear in the steps: those up to the level, less each step's share in the mean."""
        steps = torch.arange(levels := layer.steps.shape[1], device=ranks.device)
        coefficients = (steps <= steps[:, None]).float() - (levels - steps) / levels
        with torch.no_grad():
            output = FeatureEmbeddings.forward(layer, ranks)
        self.uses[_EMBEDDINGS].append((coefficients[layer.levels(ranks)], output.requires_grad_()))
        return output

    def _product(self, name: str, inputs: Tensor) -> Tensor:
        # A window is quicker to build position after position than channel after channel.
        weight = self._weights[name][:, :, 0].mT.flatten(1) if _is_kernel(name) else self._weights[name]
        output = functional.linear(inputs, weight, self._weights[name.replace("weight", "bias")])
        self.uses[name].append((inputs.detach(), output if output.requires_grad else output.requires_grad_()))
        return output


_TAPED: dict[type, Callable[..., Any]] = {
    nn.Linear: _Tape.linear,
    Convolution: _Tape.convolution,
    nn.GRU: _Tape.gru,
    FeatureEmbeddings: _Tape.embeddings,
}


def _is_kernel(name: str) -> bool:
    return name.startswith("convolutions") and name.endswith("weight")


def _joined(positions: list[Tensor]) -> Tensor:
    return positions[0] if len(positions) == 1 else torch.cat(positions, dim=1)
