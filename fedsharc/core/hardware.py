"""Where a site or the coordinator computes, and how precisely."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal

import numpy as np
from pydantic import model_validator

from fedsharc.core.errors import InputError, gist
from fedsharc.core.records import Record

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
_TOLERANCE = 0.02  # tensor cores round float32 to ten bits
_log = logging.getLogger(__name__)


class Hardware(Record):
    device: Device = "cpu"
    precision: Precision = "float32"  # of training; scoring and SHAP always use float32
    threads: int = 1

    @model_validator(mode="before")
    @classmethod
    def _read_format_1(cls, fields: Any) -> Any:
        """Checkpoints of format 1 also say whether the sites trained as one stack."""
        return {name: value for name, value in dict(fields).items() if name != "stacks"}

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}, {self.threads} thread{'s' * (self.threads > 1)} per site"


def choose_hardware(device: Device, precision: Precision, threads: int, uses_torch: bool = True) -> Hardware:
    """Resolve "auto" for this machine. Trees run on the CPU."""
    if not uses_torch:
        return Hardware(threads=threads)
    import torch

    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if device == "auto":
        device = "cuda" if available["cuda"] and _is_sound("cuda") else "cpu"
    if not available[device]:
        raise InputError(f"device: PyTorch finds no {device} device on this machine. Use --device auto or cpu.")
    if precision == "auto":
        precision = _fastest_precision(device)
    return Hardware(device=device, precision=precision, threads=threads)


@contextmanager
def limit_threads(threads: int, uses_torch: bool = True) -> Iterator[None]:
    """Hold PyTorch and BLAS to a thread count, on which the last bits of their results depend.

    The trees have threads of their own, and only small matrices, over which more of BLAS's would wait for each other.
    """
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if uses_torch:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads if uses_torch else 1, user_api="blas"))
        yield


@cache
def _is_sound(device: Device) -> bool:
    """A card may be found, and yet be too old for this build of PyTorch, be full, or compute wrongly."""
    try:
        expected, found = _one_step("cpu"), _one_step(device)
        if np.linalg.norm(found - expected) < _TOLERANCE * np.linalg.norm(expected):
            return True
        fault = "its gradient differs from the CPU's"
    except Exception as error:
        fault = gist(error)
    _log.warning("A trial step failed on %s (%s), so the CPU is used. --device %s insists.", device, fault, device)
    return False


def _one_step(device: Device) -> np.ndarray:
    """The gradient through a convolution and a GRU. It leaves PyTorch's generator alone."""
    import torch

    rng = np.random.default_rng(0)

    def drawn(*shape: int) -> torch.Tensor:
        return torch.tensor(rng.normal(0, 0.3, shape), dtype=torch.float32, device=device, requires_grad=True)

    kernel, gates = drawn(16, 4, 3), [drawn(48, 16), drawn(48, 16), drawn(48), drawn(48)]
    states, _ = torch.gru(
        torch.conv1d(drawn(32, 4, 12), kernel).mT, drawn(1, 32, 16), gates, True, 1, 0, True, False, True
    )
    gradients = torch.autograd.grad(states.square().sum(), [kernel, *gates])
    return torch.cat([each.flatten() for each in gradients]).cpu().numpy()


def _fastest_precision(device: Device) -> Precision:
    import torch

    if device == "cuda":
        # Tensor cores take float16 from compute capability 7 and bfloat16 from 8.
        generation = torch.cuda.get_device_capability()[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    # Without the instructions, PyTorch emulates bfloat16, which is slower than float32.
    return "bfloat16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


@contextmanager
def needing_openmp(library: str) -> Iterator[None]:
    """Around its import. XGBoost's error is a ValueError."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{library} cannot be loaded ({cause}). Install OpenMP: `brew install libomp` on macOS, or "
            "`apt install libgomp1` on Debian and Ubuntu."
        ) from error
