"""The peer in several benchmarks: the network and its training loop as a PyTorch user would first write them."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from fedsharc.models.neural.architecture import Architecture
from fedsharc.models.neural.descent import focal_loss


class PlainNetwork(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in pairwise((shape.table_width, *shape.channels)):
            self.blocks.extend([nn.Conv1d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2, ceil_mode=True)])
        self.gate = nn.Linear(shape.channels[-1], 1)
        self.gru = nn.GRU(shape.channels[-1], shape.gru, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(shape.gru + shape.direct, shape.dense), nn.ReLU(), nn.Linear(shape.dense, shape.classes)
        )
        self.levels = shape.table_levels
        if shape.table_levels:
            self.tables = nn.Embedding(shape.features * shape.table_levels, shape.table_width)
            self.direct = nn.Linear(shape.features * shape.table_width, shape.direct)

    def forward(self, inputs: Tensor) -> Tensor:
        embedded, beside = inputs[:, :, None], []
        if self.levels:
            embedded = self.tables((inputs * self.levels).long() + self.levels * torch.arange(inputs.shape[1]))
            beside = [self.direct(embedded.flatten(1)).relu()]
        sequence = self.blocks(embedded.transpose(1, 2)).transpose(1, 2)
        return self.head(torch.cat([self.gru(sequence * self.gate(sequence).sigmoid())[1][0], *beside], dim=1))


def paper_shape(features: int, classes: int) -> Architecture:
    return Architecture.of_size("paper", features, classes, tables=False, direct_path=False)


def train_plainly(module: PlainNetwork, inputs: Tensor, labels: Tensor, batch: int) -> float:
    """One pass with Adam, over rows that are already on the device. Returns the mean loss."""
    optimiser, losses = torch.optim.Adam(module.parameters(), 0.001), []
    focal_alpha = torch.ones(module.head[-1].out_features, device=inputs.device)
    for rows in torch.randperm(len(labels), device=inputs.device).split(batch):
        loss = focal_loss(module(inputs[rows]), labels[rows], focal_alpha, 2).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()
