"""Each step's direction, from gradients that are one flat tensor. A test holds them equal to `torch.optim`'s.

Those take seconds to import, and cannot hold one site of a stack still.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fedsharc.models.neural.local_work import Optimiser


class Directions:
    def __init__(self, optimiser: Optimiser, like: Tensor, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self._means, self._squares, self._steps = torch.zeros_like(like), torch.zeros_like(like), like.new_zeros(())
        self._betas, self._scratch = betas, torch.empty_like(like)
        self.of: Callable[[Tensor], Tensor] = getattr(self, f"_{optimiser}")  # good until the next call

    def restart(self) -> None:
        for state in (self._means, self._squares, self._steps):
            state.zero_()

    def _sgd(self, gradient: Tensor) -> Tensor:
        return gradient

    def _rmsprop(self, gradient: Tensor) -> Tensor:
        """With Keras's defaults."""
        self._squares.mul_(0.9).addcmul_(gradient, gradient, value=0.1)
        return torch.div(gradient, torch.sqrt(self._squares, out=self._scratch).add_(1e-7), out=self._scratch)

    def _adam(self, gradient: Tensor) -> Tensor:
        self._steps += 1
        self._means.lerp_(gradient, 1 - self._betas[0])
        self._squares.mul_(self._betas[1]).addcmul_(gradient, gradient, value=1 - self._betas[1])
        first, second = (1 - beta**self._steps for beta in self._betas)
        spread = torch.sqrt(self._squares, out=self._scratch).mul_(first / second.sqrt()).add_(1e-8 * first)
        return torch.div(self._means, spread, out=self._scratch)


def loss_scale(dtype: torch.dtype) -> float:
    """Small gradients would vanish in float16."""
    return 1024.0 if dtype == torch.float16 else 1.0


def tamed(gradient: Tensor, dtype: torch.dtype, clip_norm: float) -> Tensor:
    """In place, along the last axis: unscaled, zeros where float16 overflowed, and no longer than `clip_norm`."""
    if dtype == torch.float16:
        gradient.masked_fill_(~gradient.isfinite().all(dim=-1, keepdim=True), 0).div_(loss_scale(dtype))
    if clip_norm:
        gradient *= (clip_norm / (gradient.norm(dim=-1, keepdim=True) + 1e-6)).clamp(max=1)
    return gradient
