"""Work on all cores, for calls that release Python's interpreter lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8


def map_at_once(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work of a millisecond: the threads are kept, and the caller's takes the first item."""
    others = [_kept_threads().submit(work, item) for item in items[1:]]
    try:
        return [work(items[0]), *(each.result() for each in others)]
    finally:
        wait(others)


@cache
def _kept_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_count())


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
