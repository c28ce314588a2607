"""What becomes of memory that is no longer used."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

# The searches of all objects cost a quarter of the time of imports and plots. Those of young ones must stay frequent,
# since Flower's messages are cycles that hold arrays.
_THRESHOLDS = 2000, 10, 1000


@contextmanager
def collected_rarely() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@cache
def keep_freed_memory() -> None:
    """glibc keeps up to twice the largest block that was ever freed. With less, each step faults its pages in anew."""
    np.empty(2**24, np.uint8)
