"""Gradient descent over rows that stay on the device."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from fedsharc.core.garbage import keep_freed_memory
from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.local_work import Descent, Optimiser
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import is_random, own_loss, seeded, set_training

_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 16384, "mps": 16384}
_FEWEST_HALF_PRODUCTS = 2**23  # rows times weights. In a smaller step, a CPU loses more to the casts than it gains
_FLOAT16_SCALE = 1024.0  # of the loss, at first. A round is too short to come down from PyTorch's 65,536

_PLAIN: dict[str, Any] = {"weight_decay": 0, "maximize": False}
_ADAM: dict[str, Any] = _PLAIN | {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True, "amsgrad": False}
# Keras's defaults, as in the paper.
_RMSPROP: dict[str, Any] = _PLAIN | {"alpha": 0.9, "eps": 1e-7, "momentum": 0, "foreach": False, "centered": False}

# From the gradient, and how far the weights have moved in this round, to the gradient to step along. All are vectors.
Correction = Callable[[Tensor, Tensor], Tensor]
Penalty = Callable[[Tensor, Tensor, Tensor], Tensor]  # from a batch's inputs, labels and logits to more loss


def _fresh_optimiser(name: Optimiser, vector: Tensor, learning_rate: float) -> Callable[[Tensor], None]:
    """It takes a gradient, and steps. The classes of `torch.optim` would load PyTorch's compiler, of 70 MB."""
    first, second, steps = [torch.zeros_like(vector)], [torch.zeros_like(vector)], [vector.new_zeros(())]

    def step(gradient: Tensor) -> None:
        if name == "adam":
            adam([vector], [gradient], first, second, [], steps, lr=learning_rate, **_ADAM)
        elif name == "rmsprop":
            rmsprop([vector], [gradient], second, [], [], steps, lr=learning_rate, **_RMSPROP)
        else:
            vector.add_(gradient, alpha=-learning_rate)

    return step


@dataclass(frozen=True)
class Examples:
    inputs: Tensor  # float32 [rows, features], encoded
    labels: Tensor  # int64 [rows]: indices into the model's classes; or a teacher's probabilities

    @classmethod
    def on(cls, hardware: Hardware, inputs: np.ndarray, labels: np.ndarray) -> "Examples":
        return cls(torch.as_tensor(inputs, device=hardware.device), torch.as_tensor(labels, device=hardware.device))

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(torch.cat([self.inputs, other.inputs]), torch.cat([self.labels, other.labels]))

    def __getitem__(self, rows: Tensor | slice) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows])


def focal_loss(logits: Tensor, labels: Tensor, focal_alpha: Tensor, gamma: float) -> Tensor:
    """Each row's -alpha[class] * (1 - p)^gamma * log p."""
    log_p = logits.float().log_softmax(dim=1).gather(1, labels[:, None])[:, 0]
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    return -focal_alpha[labels] * (1 - log_p.exp()).clamp(min=1e-12) ** gamma * log_p


def row_losses(module: nn.Module, logits: Tensor, labels: Tensor, class_weights: Tensor, gamma: float) -> Tensor:
    """The user's own loss, or else the focal one."""
    if loss := own_loss(module):
        return class_weights[labels] * loss(logits.float(), labels) if len(labels) else logits[:, 0]
    return focal_loss(logits, labels, class_weights, gamma)


@dataclass(frozen=True)
class LocalBatches:
    """What one site trains on in a round."""

    examples: Examples
    batches: list[np.ndarray]  # the rows of each step
    logit_offsets: np.ndarray | float = 0.0

    @property
    def seed(self) -> int:
        """For dropout and the like. It follows from the shuffle, and so from the run's seed."""
        return zlib.crc32(self.batches[0].tobytes(), len(self.examples))

    def __iter__(self) -> Iterator[Examples]:
        order = torch.as_tensor(np.concatenate(self.batches), device=self.examples.labels.device)
        return (self.examples[rows] for rows in order.split(list(map(len, self.batches))))


def shuffled_batches(rows: int, size: int, steps: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`steps` batches of at most `size` rows, as slices of one shuffle for each pass."""
    per_pass = -(-rows // size)
    # Even batches: a remainder of a few rows would take a full step on next to no evidence.
    borders = np.linspace(0, rows, per_pass + 1).astype(int)[1:-1]
    return [batch for _ in range(0, steps, per_pass) for batch in np.split(rng.permutation(rows), borders)][:steps]


def sorted_parameters(module: nn.Module) -> list[nn.Parameter]:
    """In the order of `Network.vector`."""
    ordered = vars(module).get("in_order") or [parameter for _, parameter in sorted(module.named_parameters())]
    return [parameter for parameter in ordered if parameter.requires_grad]


class _Stepper:
    """One step along the vector's `grad`. It is as much of an optimiser as a gradient scaler needs."""

    def __init__(self, vector: Tensor, descent: Descent, corrections: Sequence[Correction]) -> None:
        self.vector, self._start, self._descent, self._corrections = vector, vector.clone(), descent, corrections
        self._step = _fresh_optimiser(descent.optimiser, vector, descent.learning_rate)
        self.param_groups = [{"params": [vector]}]

    def step(self) -> None:
        vector, gradient, descent = self.vector, cast(Tensor, self.vector.grad), self._descent
        if descent.clip_norm:
            gradient *= (descent.clip_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        for correction in self._corrections:
            gradient = correction(gradient, vector - self._start)
        if descent.weight_decay:
            vector *= 1 - descent.learning_rate * descent.weight_decay
        self._step(gradient)


def descend(
    module: nn.Module,
    local_batches: LocalBatches,
    descent: Descent,
    hardware: Hardware,
    corrections: Sequence[Correction] = (),
    penalty: Penalty | None = None,
) -> float:
    """Take one step for each batch with a fresh optimiser, and return the mean loss, without the penalty."""
    keep_freed_memory()
    parameters = sorted_parameters(module)
    stepper, loss_of = (
        _Stepper(_as_one_vector(parameters), descent, corrections),
        batch_loss(module, local_batches, descent),
    )
    losses, scaler = [], torch.GradScaler(hardware.device, _FLOAT16_SCALE, enabled=hardware.precision == "float16")
    try:
        with seeded(local_batches.seed, hardware.device) if is_random(module) else nullcontext():
            for batch in local_batches:
                if module.training != (len(batch) > 1):  # one row has no batch statistics
                    set_training(module, len(batch) > 1)
                with _mixed_precision(hardware, len(batch) * len(stepper.vector)):
                    logits = module(batch.inputs)
                total = loss = loss_of(logits, batch.labels)
                if penalty:
                    total = loss + (added := penalty(batch.inputs, batch.labels, logits.float()))
                    if torch.is_tensor(added) and not added.requires_grad and added != 0:
                        raise ValueError(
                            "the penalty has no gradient. Compute it from the logits or the model's parameters"
                        )
                stepper.vector.grad = flat_gradient(scaler.scale(total), parameters)
                scaler.step(cast(Any, stepper))
                scaler.update()
                # Left on the device: reading it here would stall a GPU at every step.
                losses.append(loss.detach())
    finally:
        set_training(module, False)
    return torch.stack(losses).mean().item()


def batch_loss(module: nn.Module, local_batches: LocalBatches, descent: Descent) -> Callable[[Tensor, Tensor], Tensor]:
    """From a batch's logits and labels to its mean loss."""
    device = local_batches.examples.labels.device
    focal_alpha = torch.tensor(descent.focal_alpha, dtype=torch.float32, device=device)
    offsets = torch.tensor(local_batches.logit_offsets, dtype=torch.float32, device=device)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim > 1:
            return nn.functional.cross_entropy(logits.float() + offsets, labels)
        return row_losses(module, logits.float() + offsets, labels, focal_alpha, descent.focal_gamma).mean()

    return loss


def summed_gradient(
    module: nn.Module, examples: Examples, class_weights: np.ndarray, gamma: float
) -> tuple[float, np.ndarray]:
    """The weighted loss and its gradient, summed over the rows. In float32, since the sums of sites are added."""
    parameters, device = sorted_parameters(module), examples.labels.device
    weights = torch.tensor(class_weights, dtype=torch.float32, device=device)
    loss, gradient = torch.zeros((), device=device), torch.zeros(sum(map(torch.numel, parameters)), device=device)
    for start in range(0, len(examples), _ROWS_AT_ONCE[device.type]):
        batch = examples[start : start + _ROWS_AT_ONCE[device.type]]
        own = row_losses(module, module(batch.inputs), batch.labels, weights, gamma).sum()
        loss += own.detach()
        gradient += flat_gradient(own, parameters)
    return loss.item(), gradient.cpu().numpy()


def flat_gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, parameters, materialize_grads=True)])


def _as_one_vector(parameters: Sequence[Tensor]) -> Tensor:
    """The parameters become views of it, so that a step is a few operations and not a few for each."""
    vector = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(vector, parameters)
    return vector


def _mixed_precision(hardware: Hardware, products: int) -> torch.autocast:
    is_small = hardware.device == "cpu" and hardware.precision == "bfloat16" and products < _FEWEST_HALF_PRODUCTS
    half = torch.float16 if hardware.precision == "float16" else torch.bfloat16
    # All threads share the cache of cast weights, and one clearing it would change another's rounding.
    return torch.autocast(
        hardware.device, half, enabled=hardware.precision != "float32" and not is_small, cache_enabled=False
    )


class ServerAdam:
    """For the coordinator's steps along a noised gradient."""

    def __init__(self, network: Network, weight_decay: float = 0) -> None:
        self._moments = [torch.zeros(network.parameters)], [torch.zeros(network.parameters)]
        self._steps, self._decay = [torch.zeros(())], weight_decay

    def step(self, network: Network, gradient: np.ndarray, learning_rate: float) -> Network:
        weights = torch.from_numpy(network.vector() * np.float32(1 - learning_rate * self._decay))
        options: dict[str, Any] = _ADAM | {"beta2": 0.99, "lr": learning_rate}
        adam([weights], [torch.tensor(gradient, dtype=torch.float32)], *self._moments, [], self._steps, **options)
        return network.with_vector(weights.numpy())
