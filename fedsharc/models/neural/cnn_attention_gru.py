"""The CNN-Attention-GRU of AutoSHARC. The paper's layer table was not available: this is a reconstruction."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsharc.core.records import Arrays
from fedsharc.models.neural.network import Architecture


class FeatureEmbeddings(nn.Module):
    """A learned vector for each level of each feature's rank.

    A level's vector is the sum of the steps below it, so neighbouring ranks start close and learn together.
    """

    def __init__(self, features: int, levels: int, width: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.empty(features, levels, width))

    def forward(self, ranks: Tensor) -> Tensor:
        return look_up(self.steps.unsqueeze(0), ranks.unsqueeze(0)).squeeze(0)


def look_up(steps: Tensor, ranks: Tensor) -> Tensor:
    """[sites, rows, features, width], from each site's steps and its ranks [sites, rows, features]."""
    sites, features, levels, width = steps.shape
    table = steps.cumsum(dim=2)
    table = (table - table.mean(dim=2, keepdim=True)).view(-1, width)
    firsts = levels * torch.arange(sites * features, device=ranks.device).view(sites, 1, features)
    entries = (ranks * levels).long().clamp(0, levels - 1) + firsts
    return table.index_select(0, entries.flatten()).view(*ranks.shape, width)


def windows(sequence: Tensor) -> Tensor:
    """[..., positions, channels] with each position's neighbours beside it, so that a convolution is one product."""
    padded = functional.pad(sequence, (0, 0, 1, 1))
    return torch.cat([padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :]], dim=-1)


def last_state(from_inputs: Iterable[Tensor], from_state: Callable[[Tensor | None], Tensor]) -> Tensor:
    """By the equations of `torch.nn.GRU`, from each step's projected input. None is the first state, of zeros."""
    state = None
    for from_input in from_inputs:
        units = from_input.shape[-1] // 3
        (input_gates, input_new), (state_gates, state_new) = (
            each.split([2 * units, units], dim=-1) for each in (from_input, from_state(state))
        )
        reset, update = (input_gates + state_gates).sigmoid().chunk(2, dim=-1)
        new = (input_new + reset * state_new).tanh()
        state = new - update * (new if state is None else new - state)
    assert state is not None
    return state


class CnnAttentionGru(nn.Module):
    """Reads a row's features as a sequence and returns class logits."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.tables = (
            FeatureEmbeddings(shape.features, shape.table_levels, shape.table_width) if shape.table_levels else None
        )
        # Conv2d of height 1 on channels-last rows is Conv1d without its transposes.
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, outputs, (1, 3), padding=(0, 1))
            for inputs, outputs in pairwise((shape.table_width, *shape.channels))
        )
        self.gate = nn.Linear(shape.channels[-1], 1) if shape.gate else None
        self.gru = nn.GRU(shape.channels[-1], shape.gru, batch_first=True) if shape.gru else None
        self.direct = nn.Linear(shape.features * shape.table_width, shape.direct) if shape.direct else None
        self.dense = nn.Linear(shape.read + shape.direct, shape.dense)
        self.output = nn.Linear(shape.dense, shape.classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs))

    def hidden(self, inputs: Tensor) -> Tensor:
        """[rows, dense]: what the last layer sees."""
        sequence = inputs[:, :, None] if self.tables is None else self.tables(inputs)
        parts = [self._read(sequence)] if self.convolutions else []
        if self.direct is not None:
            parts.append(self.direct(sequence.flatten(1)).relu())
        return self.dense(torch.cat([part.to(parts[-1].dtype) for part in parts], dim=1)).relu()

    def _read(self, sequence: Tensor) -> Tensor:
        """[rows, features, channels] through the convolutions, the gate and the GRU, to its last state."""
        image = sequence[:, None].permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            # Pooling commutes with ReLU, and halves its work when it comes first.
            image = functional.max_pool2d(_convolve(convolution, image), (1, 2), ceil_mode=True).relu()
        sequence = image[:, :, 0].transpose(1, 2)
        if self.gate is not None:
            sequence = sequence * self.gate(sequence).sigmoid()
        if self.gru is None:
            return sequence.flatten(1)
        # Quicker on a CPU than the module's own loop, which multiplies the first state's zeros too.
        gru = dict(self.gru.named_parameters())
        steps = functional.linear(sequence.transpose(0, 1).contiguous(), gru["weight_ih_l0"], gru["bias_ih_l0"])
        weight, bias = (gru[name].to(steps.dtype) for name in ("weight_hh_l0", "bias_hh_l0"))
        # With one step, the weight must still get a gradient, if only of zeros.
        first = bias if len(steps) > 1 else bias + 0 * weight[:, 0]
        return last_state(steps, lambda state: first if state is None else functional.linear(state, weight, bias))


def _convolve(convolution: nn.Module, image: Tensor) -> Tensor:
    """oneDNN is slow on a single channel."""
    assert isinstance(convolution, nn.Conv2d)
    if convolution.in_channels > 1:
        return convolution(image)
    product = functional.linear(windows(image.permute(0, 2, 3, 1)), convolution.weight.flatten(1), convolution.bias)
    return product.permute(0, 3, 1, 2)


def initial_weights(shape: Architecture, rng: np.random.Generator) -> Arrays:
    """Drawn with NumPy, so that they are the same on every device and PyTorch's global seed stays untouched."""
    with torch.device("meta"):
        parameters = dict(CnnAttentionGru(shape).named_parameters())
    weights = {}
    for name, parameter in parameters.items():
        if parameter.ndim == 1:
            deviation = 0.0
        elif name == "tables.steps":
            deviation = 0.1
        else:
            deviation = parameter[0].numel() ** -0.5
        weights[name] = rng.normal(0, deviation, tuple(parameter.shape)).astype(np.float32)
    return weights
