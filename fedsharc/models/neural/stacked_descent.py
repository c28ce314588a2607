"""`descend` for many sites at once. On CUDA a step is recorded once as a graph, and then replayed."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.descent import LocalBatches
from fedsharc.models.neural.local_work import Descent, Optimiser
from fedsharc.models.neural.network import Architecture, Network
from fedsharc.models.neural.optimisers import Directions, loss_scale, tamed
from fedsharc.models.neural.stacked import stacked_logits

MAX_STACKED = 32  # sites, which bounds a stack's memory


def descend_stacked(
    network: Network, lessons: Sequence[LocalBatches], descent: Descent, hardware: Hardware, proximal_mu: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each site's weights [sites, parameters] after its lesson, from the network's; and its mean loss."""
    rows, shares = _padded(lessons)
    inputs, labels = (
        torch.cat([getattr(local_batches.examples, name) for local_batches in lessons]) for name in ("inputs", "labels")
    )
    is_taught = labels.ndim == 2
    constants = descent.optimiser, 0.0 if is_taught else descent.focal_gamma, descent.clip_norm, proximal_mu
    stack = _stack(network.architecture, network.parameters, *rows.shape[1:], *constants, hardware)
    targets = labels if is_taught else torch.diag(torch.tensor(descent.focal_alpha)).to(inputs)[labels]
    offsets = np.stack(
        [np.broadcast_to(local_batches.logit_offsets, len(network.classes)) for local_batches in lessons]
    )
    stack.begin(network.vector(), offsets, descent.learning_rate)
    for own_rows, own_shares in zip(
        torch.from_numpy(rows).to(inputs.device), torch.from_numpy(shares).to(inputs), strict=True
    ):
        stack.inputs.copy_(inputs[own_rows])
        torch.mul(targets[own_rows], own_shares[..., None], out=stack.targets)
        stack.step()
    return stack.weights.detach().cpu().numpy().copy(), stack.losses.cpu().numpy() / [
        len(local_batches.batches) for local_batches in lessons
    ]


def _padded(lessons: Sequence[LocalBatches]) -> tuple[np.ndarray, np.ndarray]:
    """[steps, sites, batch]: rows of all the lessons' examples, and each one's share of its batch, or 0 for padding."""
    longest = max(len(batch) for local_batches in lessons for batch in local_batches.batches)
    # A power of two, so that the rounds can share a graph.
    shape = max(len(local_batches.batches) for local_batches in lessons), len(lessons), 1 << (longest - 1).bit_length()
    rows, shares, first = np.zeros(shape, np.int64), np.zeros(shape, np.float32), 0
    for site, local_batches in enumerate(lessons):
        for step, batch in enumerate(local_batches.batches):
            rows[step, site, : len(batch)], shares[step, site, : len(batch)] = first + batch, 1 / len(batch)
        first += len(local_batches.examples)
    return rows, shares


class _Stack:
    """A graph replays on fixed addresses, so all that a step reads or writes is allocated once."""

    def __init__(
        self,
        shape: Architecture,
        parameters: int,
        sites: int,
        batch: int,
        optimiser: Optimiser,
        focal_gamma: float,
        clip_norm: float,
        proximal_mu: float,
        hardware: Hardware,
    ) -> None:
        def zeros(*size: int) -> Tensor:
            return torch.zeros(size, device=hardware.device)

        self._shape, self._dtype = shape, getattr(torch, hardware.precision)
        self._focal_gamma, self._clip_norm, self._proximal_mu = focal_gamma, clip_norm, proximal_mu
        self.inputs, self.targets = zeros(sites, batch, shape.features), zeros(sites, batch, shape.classes)
        self.weights = zeros(sites, parameters)
        self._directions = Directions(optimiser, self.weights)
        self._shared, self._offsets = zeros(parameters), zeros(sites, 1, shape.classes)
        self.losses, self._rate = zeros(sites), zeros()
        self.step = _recorded(self._step) if hardware.device == "cuda" else self._step

    def begin(self, vector: np.ndarray, offsets: np.ndarray, learning_rate: float) -> None:
        self.weights.copy_(self._shared.copy_(torch.from_numpy(vector)))
        self._offsets.copy_(torch.from_numpy(offsets)[:, None])
        self._rate.fill_(learning_rate)
        self._directions.restart()
        self.losses.zero_()

    def _step(self) -> None:
        weights = self.weights.to(self._dtype).detach().requires_grad_()
        log_p = (stacked_logits(self._shape, weights, self.inputs, self._dtype) + self._offsets).log_softmax(dim=2)
        losses = -(self.targets * (1 - log_p.exp()).clamp(min=1e-12) ** self._focal_gamma * log_p).sum(dim=(1, 2))
        (gradient,) = torch.autograd.grad(losses.sum() * loss_scale(self._dtype), weights)
        gradient = tamed(gradient.float(), self._dtype, self._clip_norm)
        if self._proximal_mu:
            gradient.add_(self.weights - self._shared, alpha=self._proximal_mu)
        # A site that has run out of batches stands still.
        rates = self._rate * (self.targets.sum(dim=(1, 2)) > 0)
        self.weights.addcmul_(self._directions.of(gradient), rates[:, None], value=-1)
        self.losses += losses.detach()


_stack = lru_cache(maxsize=4)(_Stack)


def _recorded(step: Callable[[], None]) -> Callable[[], None]:
    # cuBLAS sets itself up on first use, which must not happen while recording.
    aside = torch.cuda.Stream()
    aside.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):
        step()
    torch.cuda.current_stream().wait_stream(aside)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=aside, capture_error_mode="thread_local"):
        step()
    return graph.replay
