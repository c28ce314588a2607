"""Training rows a second, beside a plain eager DataLoader loop over the same layers."""

import time
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from fedsharc.shared.hardware import Hardware, choose_hardware, limit_threads
from fedsharc.shared.models.descent import Examples, descend, focal_loss, shuffled_batches
from fedsharc.shared.models.layers import CnnAttentionGru
from fedsharc.shared.models.network import Architecture
from fedsharc.shared.models.work import Descent

_FEATURES, _CLASSES, _REPEATS = 30, 8, 3
_DESCENT = Descent(optimiser="adam", learning_rate=0.001, focal_alpha=(1,) * _CLASSES, focal_gamma=2, clip_norm=0)


class PlainNetwork(nn.Module):
    """The network as one would first write it."""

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


def training(device: str = "auto", threads: int = 1, rows: int = 8192) -> None:
    """Training speed on random rows: the median of three passes after one to warm up.

    Both loops run the published layers alone, without the default recipe's tables and direct path.
    """
    hardware, rng = choose_hardware(device, "auto", threads), np.random.default_rng(0)
    inputs, labels = rng.standard_normal((rows, _FEATURES), np.float32), rng.integers(_CLASSES, size=rows)
    print(f"{hardware}\n\n| Size | Batch | Plain loop, rows/s | fedsharc, rows/s | Ratio |\n|---|---|---|---|---|")
    for size, batch in (("compact", 256), ("paper", 256), ("paper", 2048)):
        shape = Architecture.of_size(size, _FEATURES, _CLASSES, tables=False, direct_path=False)
        with limit_threads(threads):
            seconds = [
                [loop(shape, inputs, labels, batch, hardware) for loop in (_plain, _tuned)] for _ in range(1 + _REPEATS)
            ]
        plain, tuned = rows / np.median(seconds[1:], axis=0)
        print(f"| {size} | {batch} | {plain:,.0f} | {tuned:,.0f} | {tuned / plain:.1f} |")


def _plain(shape: Architecture, inputs: np.ndarray, labels: np.ndarray, batch: int, hardware: Hardware) -> float:
    module, focal_alpha = PlainNetwork(shape).to(hardware.device), torch.ones(_CLASSES, device=hardware.device)
    loader = DataLoader(TensorDataset(torch.from_numpy(inputs), torch.from_numpy(labels)), batch, shuffle=True)
    started = time.perf_counter()
    optimiser = torch.optim.Adam(module.parameters(), _DESCENT.learning_rate)
    for batch_inputs, batch_labels in loader:
        logits = module(batch_inputs.to(hardware.device))
        loss = focal_loss(logits, batch_labels.to(hardware.device), focal_alpha, _DESCENT.focal_gamma).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()  # waits for a GPU
    return time.perf_counter() - started


def _tuned(shape: Architecture, inputs: np.ndarray, labels: np.ndarray, batch: int, hardware: Hardware) -> float:
    module, examples = CnnAttentionGru(shape).to(hardware.device), Examples.on(hardware, inputs, labels)
    started = time.perf_counter()
    descend(
        module,
        shuffled_batches(examples, batch, -(-len(labels) // batch), np.random.default_rng(0)),
        _DESCENT,
        hardware,
    )
    return time.perf_counter() - started
