"""Loops that Numba compiles on first use and keeps on disk. They release the interpreter lock."""

from collections.abc import Callable
from typing import Any

from numba import njit

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]

compiled: Compile = njit(cache=True, nogil=True)
# A division by zero gives infinity, and no error whose check would keep a loop from using vector instructions.
vectorised: Compile = njit(cache=True, nogil=True, error_model="numpy")
# For the steps of a loop over packets, which allocate nothing. Calls and reference counts would double its time.
_WITHOUT_COUNTS: dict[str, Any] = {"_nrt": False}
per_packet: Compile = njit(cache=True, nogil=True, forceinline=True, **_WITHOUT_COUNTS)
