"""Loops that Numba compiles on first use and keeps on disk. They release the interpreter lock."""

from collections.abc import Callable
from typing import Any

from numba import njit

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]

compiled: Compile = njit(cache=True, nogil=True)
# For the steps of a loop over packets, which allocate nothing. Calls and reference counts would double its time.
_WITHOUT_COUNTS: dict[str, Any] = {"_nrt": False}
per_packet: Compile = njit(cache=True, nogil=True, forceinline=True, **_WITHOUT_COUNTS)
