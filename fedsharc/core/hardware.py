"""Where a site or the coordinator computes, and how precisely."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from fedsharc.core.errors import InputError
from fedsharc.core.records import Record

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


class Hardware(Record):
    device: Device = "cpu"
    precision: Precision = "float32"  # of training; scoring and SHAP always use float32
    threads: int = 1
    stacks: bool = False  # trains by `descend_stacked`

    def __str__(self) -> str:
        return (
            f"{self.device}, {self.precision}, {self.threads} thread{'s' * (self.threads > 1)} per site"
            + ", stacked" * self.stacks
        )


def choose_hardware(device: Device, precision: Precision, threads: int) -> Hardware:
    """Resolve "auto" for this machine."""
    import torch

    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if device == "auto":
        device = "cuda" if available["cuda"] else "cpu"
    if not available[device]:
        raise InputError(f"device: PyTorch finds no {device} device on this machine. Use --device auto or cpu.")
    if precision == "auto":
        precision = _fastest_precision(device)
    return Hardware(device=device, precision=precision, threads=threads)


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Hold PyTorch and BLAS to a thread count, on which the last bits of their results depend."""
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _fastest_precision(device: Device) -> Precision:
    import torch

    if device == "cuda":
        # Tensor cores take float16 from compute capability 7 and bfloat16 from 8.
        generation = torch.cuda.get_device_capability()[0]
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    # Without the instructions, PyTorch emulates bfloat16, which is slower than float32.
    return "bfloat16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"
