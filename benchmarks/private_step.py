"""One step of DP-SGD, beside stock Opacus with its DPGRU on the same layers."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from opacus.validators import ModuleValidator

from benchmarks.plain_network import PlainNetwork
from fedsharc.core.hardware import Hardware, limit_threads
from fedsharc.models.neural.architecture import Architecture
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.neural.descent import Examples, focal_loss, sorted_parameters
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum
from fedsharc.models.neural.runtime import initial_state
from fedsharc.privacy import noise
from fedsharc.server.dp.training import EMBEDDINGS

_FEATURES, _CLASSES, _REPEATS = 30, 8, 9


def private_step(threads: int = 1, batch: int = 256) -> None:
    """On the CPU and on random rows: clipping each row's gradient, the noise, and Adam's step. Medians of nine."""
    print("| Network | Batch | Opacus, ms | fedsharc, ms | Ratio |\n|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    shapes = {
        "that of private runs": Architecture.of_size("compact", _FEATURES, _CLASSES, True, True).replace(**EMBEDDINGS),
        "compact, with no feature embeddings or skip connection": Architecture.of_size(
            "compact", _FEATURES, _CLASSES, False, False
        ),
        "paper": Architecture.of_size("paper", _FEATURES, _CLASSES, False, False),
    }
    for size, shape in shapes.items():
        rows = Examples.on(Hardware(), rng.random((batch, _FEATURES), np.float32), rng.integers(_CLASSES, size=batch))
        with limit_threads(threads):
            steps = _stock(shape, rows), _ours(shape, rows)
            seconds = [[_timed(step) for step in steps] for _ in range(1 + _REPEATS)]
        stock, ours = (1000 * median(column[1:]) for column in zip(*seconds, strict=True))
        print(f"| {size} | {batch} | {stock:.1f} | {ours:.1f} | {stock / ours:.1f} |", flush=True)


def _stock(shape: Architecture, rows: Examples) -> Callable[[], None]:
    module = GradSampleModule(ModuleValidator.fix(PlainNetwork(shape)))
    adam = torch.optim.Adam(module.parameters())
    optimiser = DPOptimizer(adam, noise_multiplier=1, max_grad_norm=1, expected_batch_size=len(rows))

    def step() -> None:
        optimiser.zero_grad()
        focal_loss(module(rows.inputs), rows.labels, torch.ones(_CLASSES), 2).mean().backward()
        optimiser.step()

    return step


def _ours(shape: Architecture, rows: Examples) -> Callable[[], None]:
    module = CnnAttentionGru(shape)
    module.load_state_dict(
        {
            name: torch.tensor(weight)
            for name, weight in initial_state(shape, np.random.default_rng(0))["weights"].items()
        }
    )
    weights = torch.nn.utils.parameters_to_vector(sorted_parameters(module)).detach()
    optimiser = torch.optim.Adam([weights])

    def step() -> None:
        total = clipped_gradient_sum(module, rows, np.zeros(_CLASSES), focal_gamma=2, clip_norm=1)
        weights.grad = torch.tensor((total + noise.gaussian(len(total))) / len(rows), dtype=torch.float32)
        optimiser.step()
        torch.nn.utils.vector_to_parameters(weights, sorted_parameters(module))

    return step


def _timed(step: Callable[[], None]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started
