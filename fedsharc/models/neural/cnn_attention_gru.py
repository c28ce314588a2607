"""The CNN-Attention-GRU of AutoSHARC. The paper's layer table was not available: this is a reconstruction."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsharc.models.neural.architecture import Architecture


class FeatureEmbeddings(nn.Module):
    """A learned vector for each level of each feature's rank.

    A level's vector is the sum of the steps below it, so neighbouring ranks start close and learn together.
    """

    def __init__(self, features: int, levels: int, width: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.empty(features, levels, width))

    def forward(self, ranks: Tensor) -> Tensor:
        """[rows, features] to [rows, features, width]."""
        features, levels, width = self.steps.shape
        table = self.steps.cumsum(dim=1)
        table = (table - table.mean(dim=1, keepdim=True)).view(-1, width)
        entries = self.levels(ranks) + levels * torch.arange(features, device=ranks.device)
        return table.index_select(0, entries.flatten()).view(-1, features, width)

    def levels(self, ranks: Tensor) -> Tensor:
        return (ranks * self.steps.shape[1]).long().clamp(0, self.steps.shape[1] - 1)


def windows(sequence: Tensor, dim: int = -2) -> Tensor:
    """Channels last, with each position's neighbours along `dim` beside it, so that a convolution is one product."""
    padded = functional.pad(sequence, (0, 0) * (-1 - dim) + (1, 1))
    return torch.cat([padded.narrow(dim, start, sequence.shape[dim]) for start in range(3)], dim=-1)


class Convolution(nn.Conv2d):
    """Of height 1 on channels-last rows, which is Conv1d without its transposes."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (1, 3), padding=(0, 1))

    def forward(self, image: Tensor) -> Tensor:
        if self.in_channels > 1:
            return super().forward(image)
        # oneDNN is slow on a single channel.
        return functional.linear(windows(image.permute(0, 2, 3, 1)), self.weight.flatten(1), self.bias).permute(
            0, 3, 1, 2
        )


def convolve(convolutions: Iterable[Any], sequence: Tensor) -> Tensor:
    """[rows, positions, channels] through the blocks of convolution, ReLU and pooling."""
    image = sequence[:, None].permute(0, 3, 1, 2)
    for convolution in convolutions:
        # Pooling commutes with ReLU, and halves its work when it comes first.
        image = functional.max_pool2d(convolution(image), (1, 2), ceil_mode=True).relu()
    return image[:, :, 0].transpose(1, 2)


def convolve_by_products(convolutions: Iterable[Any], sequence: Tensor) -> Tensor:
    """The same. In bfloat16 on a CPU its gradients take half as long, but it would score more slowly."""
    sequence = sequence.transpose(0, 1)
    for convolution in convolutions:
        kernel = convolution.weight[:, :, 0].mT.flatten(1)
        sequence = functional.linear(windows(sequence, -3), kernel, convolution.bias)
        whole = torch.cat([sequence, sequence[-1:]]) if len(sequence) % 2 else sequence
        first, second = whole.unflatten(0, (-1, 2)).unbind(1)
        sequence = (lower := first.relu()) + (second - lower).relu()
    return sequence.transpose(0, 1)


class CnnAttentionGru(nn.Module):
    """Reads a row's features as a sequence and returns class logits."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        # The attributes' names are those of the stored weights.
        self.tables = (
            FeatureEmbeddings(shape.features, shape.table_levels, shape.table_width) if shape.table_levels else None
        )
        self.convolutions = nn.ModuleList(Convolution(*pair) for pair in pairwise((shape.table_width, *shape.channels)))
        self.gate = nn.Linear(shape.channels[-1], 1) if shape.gate else None
        self.gru = nn.GRU(shape.channels[-1], shape.gru, batch_first=True) if shape.gru else None
        self.direct = nn.Linear(shape.features * shape.table_width, shape.direct) if shape.direct else None
        self.dropout = nn.Dropout(shape.dropout) if shape.dropout else nn.Identity()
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
        joined = torch.cat([part.to(parts[-1].dtype) for part in parts], dim=1)
        return self.dropout(self.dense(self.dropout(joined)).relu())

    def _read(self, sequence: Tensor) -> Tensor:
        """[rows, features, channels] through the convolutions, the gate and the GRU, to its last state."""
        sequence = (convolve_by_products if torch.is_autocast_enabled("cpu") else convolve)(self.convolutions, sequence)
        if self.gate is not None:
            sequence = sequence * self.gate(sequence).sigmoid()
        return sequence.flatten(1) if self.gru is None else self.gru(sequence)[1][0]
