"""Each row's gradient of the network, clipped and summed, in one forward and one backward pass.

Every layer is a matrix product, applied at one or more positions of a row. A row's gradient is then the sum over those
positions of the outer product of the layer's input and its output's gradient. Its length and any weighted sum of rows
follow from the two factors, so the gradients themselves are never held. A test sets this beside row-by-row autograd.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru, last_state, windows
from fedsharc.models.neural.descent import Examples, focal_loss

_ROWS_AT_ONCE = {"cpu": 512, "cuda": 16384, "mps": 16384}
_SLACK = 1.0001  # for rounding in float32, so that no row is longer than its bound
_TABLES = "tables.steps"


@dataclass(frozen=True)
class Factors:
    """Of one weight: [rows, positions, inputs] and [rows, positions, outputs]."""

    inputs: Tensor
    output_gradients: Tensor


def clipped_gradient_sum(
    module: CnnAttentionGru, examples: Examples, logit_offsets: np.ndarray, focal_gamma: float, clip_norm: float
) -> np.ndarray:
    """In the order of `Network.vector`, and in units of `clip_norm`, so that no row adds more than 1."""
    total, device = np.zeros(sum(weight.numel() for weight in module.parameters())), examples.inputs.device
    for start in range(0, len(examples), _ROWS_AT_ONCE[device.type]):
        factors = factorise(module, examples[start : start + _ROWS_AT_ONCE[device.type]], logit_offsets, focal_gamma)
        scales = 1 / (_SLACK * squared_norms(factors).sqrt().clamp(min=clip_norm))
        if not (is_finite := scales > 0).all():
            # A row that overflows must add nothing, and not spoil the sum of the others.
            factors = {
                name: Factors(each.inputs[is_finite], each.output_gradients[is_finite])
                for name, each in factors.items()
            }
        total += weighted_sum(factors, scales[is_finite]).cpu().numpy()
    return total


def factorise(
    module: CnnAttentionGru, examples: Examples, logit_offsets: np.ndarray, focal_gamma: float
) -> dict[str, Factors]:
    tape = _Tape(module)
    logits = tape.forward(examples.inputs) + torch.tensor(logit_offsets, dtype=torch.float32).to(examples.inputs.device)
    loss = focal_loss(logits, examples.labels, torch.ones_like(logits[0]), focal_gamma).sum()
    gradients = iter(torch.autograd.grad(loss, [output for uses in tape.uses.values() for _, output in uses]))
    return {
        name: Factors(_joined([inputs for inputs, _ in uses]), _joined([next(gradients) for _ in uses]))
        for name, uses in tape.uses.items()
    }


def squared_norms(factors: dict[str, Factors]) -> Tensor:
    """[rows]"""
    terms = []
    for name, found in factors.items():
        inputs, gradients = found.inputs, found.output_gradients
        (_, positions, width), outputs = inputs.shape, gradients.shape[2]
        if name == _TABLES or positions == 1:
            # Each position of the tables has weights of its own.
            terms.append((inputs.square().sum(2) * gradients.square().sum(2)).sum(1))
        elif positions * (width + outputs) < width * outputs:
            terms.append(((inputs @ inputs.mT) * (gradients @ gradients.mT)).sum((1, 2)).clamp(min=0))
        else:
            terms.append((gradients.mT @ inputs).square().sum((1, 2)))
        if name != _TABLES:
            terms.append(gradients.sum(1).square().sum(1))  # the bias
    return torch.stack(terms).sum(0)


def weighted_sum(factors: dict[str, Factors], row_weights: Tensor) -> Tensor:
    pieces = {}
    for name, found in factors.items():
        gradients = found.output_gradients * row_weights[:, None, None]
        if name == _TABLES:
            pieces[name] = found.inputs.permute(1, 2, 0) @ gradients.transpose(0, 1)
        else:
            pieces[name] = gradients.flatten(0, 1).T @ found.inputs.flatten(0, 1)
            if _is_kernel(name):
                pieces[name] = pieces[name].unflatten(1, (3, -1)).mT
            pieces[name.replace("weight", "bias")] = gradients.sum((0, 1))
    return torch.cat([pieces[name].flatten() for name in sorted(pieces)])


class _Tape:
    """The network's forward pass, which notes the input and the output of each use of a weight."""

    def __init__(self, module: CnnAttentionGru) -> None:
        self._module = module
        self._weights = {name: weight.detach() for name, weight in module.named_parameters()}
        for name in filter(_is_kernel, self._weights):
            # A window is quicker to build position after position than channel after channel.
            self._weights[name] = self._weights[name][:, :, 0].mT
        self.uses: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def forward(self, inputs: Tensor) -> Tensor:
        sequence = embedded = self._tables(inputs) if _TABLES in self._weights else inputs[:, :, None]
        for index in range(len(self._module.convolutions)):
            image = self._linear(f"convolutions.{index}.weight", windows(sequence))[:, None].permute(0, 3, 1, 2)
            sequence = functional.max_pool2d(image, (1, 2), ceil_mode=True).relu()[:, :, 0].transpose(1, 2)
        summary = self._gru(sequence * self._linear("gate.weight", sequence).sigmoid())
        if self._module.direct is not None:
            summary = torch.cat([summary, self._linear("direct.weight", embedded.flatten(1)[:, None]).relu()], dim=2)
        return self._linear("output.weight", self._linear("dense.weight", summary).relu())[:, 0]

    def _gru(self, sequence: Tensor) -> Tensor:
        """The last state, [rows, 1, units]. The first one's zeros go on the tape too, for the sake of the bias."""
        zeros = sequence.new_zeros(len(sequence), 1, self._weights["gru.weight_hh_l0"].shape[1])
        steps = self._linear("gru.weight_ih_l0", sequence).split(1, dim=1)
        return last_state(steps, lambda state: self._linear("gru.weight_hh_l0", zeros if state is None else state))

    def _tables(self, ranks: Tensor) -> Tensor:
        """A level's vector is linear in the steps: those up to the level, less each step's share in the mean."""
        assert self._module.tables
        levels = self._weights[_TABLES].shape[1]
        steps = torch.arange(levels, device=ranks.device)
        coefficients = (steps <= steps[:, None]).float() - (levels - steps) / levels
        with torch.no_grad():
            output = self._module.tables(ranks)
        self.uses[_TABLES].append((coefficients[(ranks * levels).long().clamp(0, levels - 1)], output.requires_grad_()))
        return output

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        output = functional.linear(
            inputs, self._weights[name].flatten(1), self._weights[name.replace("weight", "bias")]
        )
        self.uses[name].append((inputs.detach(), output if output.requires_grad else output.requires_grad_()))
        return output


def _is_kernel(name: str) -> bool:
    return name.startswith("convolutions") and name.endswith("weight")


def _joined(positions: list[Tensor]) -> Tensor:
    return positions[0] if len(positions) == 1 else torch.cat(positions, dim=1)
