"""A small transformer in which each feature is a token, trained with label smoothing.

fedsharc simulate rows.parquet --model examples/transformer.py
"""

import torch
from torch import nn

import fedsharc

WIDTH = 16


class Transformer(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.randn(features, WIDTH))
        self.position = nn.Parameter(torch.randn(features, WIDTH))
        self.encoder = nn.TransformerEncoderLayer(WIDTH, nhead=2, dim_feedforward=32, dropout=0, batch_first=True)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(features * WIDTH, 64), nn.ReLU(), nn.Linear(64, classes))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(rows[:, :, None] * self.scale + self.position))


model = fedsharc.TorchModel(Transformer, loss=nn.CrossEntropyLoss(reduction="none", label_smoothing=0.05))
