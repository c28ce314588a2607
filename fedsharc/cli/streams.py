"""Captures on the command line."""

import os
import signal
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fedsharc.cli.console import errors
from fedsharc.shared.errors import InputError

if TYPE_CHECKING:
    from fedsharc.shared.captures.capture import Capture

DASH = Path("-")


def input_of(path: Path) -> Path | IO[bytes]:
    """A live capture has no end but Ctrl-C, so that closes the stream, and all that came is still written."""
    if path != DASH:
        return path
    if sys.stdin.isatty():
        raise InputError("standard input: is a terminal. Pipe a capture in, as from `tcpdump -U -w -`.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno()))
    return sys.stdin.buffer


def print_capture(capture: "Capture") -> None:
    errors.print(f"{capture.packets:,} IPv4 and ARP packets")
    for reason, frames in capture.skipped.most_common():
        errors.print(f"Skipped: {reason} ({frames:,})")
