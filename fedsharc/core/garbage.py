"""Python's search for reference cycles, made rare."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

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
