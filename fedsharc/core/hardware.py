"""Where a site or the coordinator computes, and how precisely."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from pydantic import model_validator

from fedsharc.core.errors import InputError
from fedsharc.core.records import Record

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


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
        device = "cuda" if available["cuda"] else "cpu"
    if not available[device]:
        raise InputError(f"device: PyTorch finds no {device} device on this machine. Use --device auto or cpu.")
    if precision == "auto":
        precision = _fastest_precision(device)
    return Hardware(device=device, precision=precision, threads=threads)


@contextmanager
def limit_threads(threads: int, uses_torch: bool = True) -> Iterator[None]:
    """Hold PyTorch and BLAS to a thread count, on which the last bits of their results depend."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if uses_torch:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads, user_api="blas"))
        yield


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
