"""Timing a call or a command, and printing a table."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from tempfile import TemporaryFile
from typing import Any

import psutil

FEDSHARC = (sys.executable, "-m", "fedsharc")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    output: Any


def quickest(work: Callable[[], Any], repeats: int = 3) -> float:
    """Seconds."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def run_command(*command: object) -> Measured:
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started, process = time.perf_counter(), subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        peak = _peak_mib(lambda: process.poll() is None)
        seconds = time.perf_counter() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(errors.read())
        return Measured(seconds, peak, output.read())


def isolated(work: Callable[..., tuple[float, Any]], *arguments: Any) -> Measured:
    """In a process of its own, so that the memory is its own. `work` times itself, and returns what it found too."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        running = pool.submit(work, *arguments)
        peak = _peak_mib(lambda: not running.done())
    seconds, found = running.result()
    return Measured(seconds, peak, found)


def in_turns(sides: Sequence[Callable[..., tuple[float, Any]]], *arguments: Any, turns: int = 3) -> list[Measured]:
    """Each side's quickest turn. A shared machine changes speed within seconds, which would decide a short race."""
    tries = [[isolated(side, *arguments) for side in sides] for _ in range(turns)]
    return [min(own, key=lambda measured: measured.seconds) for own in zip(*tries, strict=True)]


def _peak_mib(is_running: Callable[[], bool]) -> float:
    """Of the resident memory of all child processes together. Pages that they share count once for each."""
    peak, children = 0, []
    for turn in count():
        if not is_running():
            break
        with suppress(psutil.Error):
            children = children if turn % 20 else psutil.Process().children(recursive=True)
            peak = max(peak, sum(child.memory_info().rss for child in children if child.is_running()))
        time.sleep(0.05)
    return peak / 2**20


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
