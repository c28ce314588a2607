"""Python's search for reference cycles, made rare."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# New objects between two searches, and searches between two that go through older objects too. Python's own 700 and 10
# cost a quarter of the time of imports and plots.
_THRESHOLDS = 50_000, 200


@contextmanager
def collected_rarely() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
