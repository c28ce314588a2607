"""Holds an answer to the policy's limits on time and memory."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import psutil

from fedsharc.client.policy import Policy
from fedsharc.core.errors import RunError

_LOOK_SECONDS = 0.1
_OVER_LIMIT = 3  # an exit status


@contextmanager
def within_limits(policy: Policy, marker: Path) -> Iterator[None]:
    """Compiled code cannot be interrupted, so the process ends. `marker` tells the next one not to try again."""
    if marker.exists():
        raise RunError(f"the answer goes past `{marker.read_text(encoding='utf-8')}` in its policy")
    done = Event()
    if policy.most_seconds or policy.most_memory_gb:
        Thread(target=_watch, args=(policy, marker, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(policy: Policy, marker: Path, done: Event) -> None:
    started = time.monotonic()
    while not done.wait(_LOOK_SECONDS):
        memory = psutil.Process().memory_info()
        used = {
            "most_seconds": time.monotonic() - started,
            # Mapped files do not count: the system takes those pages back when it needs them.
            "most_memory_gb": (memory.rss - getattr(memory, "shared", 0)) / 1e9,
        }
        for limit, amount in used.items():
            if 0 < getattr(policy, limit) < amount:
                try:
                    logging.getLogger(__name__).error("An answer went past %s in the policy, and was given up.", limit)
                    marker.write_text(limit, encoding="utf-8")
                finally:
                    os._exit(_OVER_LIMIT)
