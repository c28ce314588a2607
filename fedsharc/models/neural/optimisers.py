"""PyTorch's optimisers, on all of a network's weights as one vector."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from fedsharc.models.neural.local_work import Optimiser
from fedsharc.models.neural.network import Network

OPTIMISERS: dict[Optimiser, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, eps=1e-7),  # Keras's defaults, as in the paper
    "sgd": torch.optim.SGD,
}


class ServerAdam:
    """For the coordinator's steps along a summed gradient."""

    def __init__(self, network: Network, betas: tuple[float, float]) -> None:
        self._weights = torch.tensor(network.vector())
        self._adam = torch.optim.Adam([self._weights], betas=betas)

    def step(self, network: Network, gradient: np.ndarray, learning_rate: float) -> Network:
        self._weights.copy_(torch.from_numpy(network.vector())).grad = torch.tensor(gradient, dtype=torch.float32)
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        return network.with_vector(self._weights.numpy())
