"""LightGBM's and XGBoost's wheels need an OpenMP library that they do not bring."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedsharc.core.errors import InputError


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
