"""Work on all cores, for calls that release Python's interpreter lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Unlike an executor's `map`, it takes only a few items ahead, so memory does not grow with their number."""
    threads, running = min(cpu_count(), _MAX_THREADS), deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > threads:
                    if running[0].exception():
                        break
                    yield running.popleft().result()
        except Exception:
            # The items before a fault in their source still count.
            yield from (each.result() for each in running)
            raise
        while running:
            yield running.popleft().result()
