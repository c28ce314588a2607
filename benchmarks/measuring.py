"""Timing a call or a command, and printing a table."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

import psutil

FEDSHARC = (sys.executable, "-m", "fedsharc")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    output: str


def quickest(work: Callable[[], Any], repeats: int = 3) -> float:
    """Seconds."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def run_command(*command: object) -> Measured:
    """The peak is of the resident memory of the process and its children, sampled twenty times a second."""
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(errors.read())
        return Measured(seconds, peak / 2**20, output.read())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
