"""Captures on the command line."""

import os
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fedsharc.cli.console import errors, on_stop
from fedsharc.core.errors import InputError

if TYPE_CHECKING:
    from fedsharc.packets.capture import Capture

DASH = Path("-")


def input_of(path: Path) -> Path | IO[bytes]:
    """A live capture has no end but a signal, so that closes the stream, and all that came is still written."""
    if path != DASH and not path.is_fifo():
        return path
    if path == DASH and sys.stdin.isatty():
        raise InputError("standard input: is a terminal. Pipe a capture in, as from `tcpdump -U -w -`.")
    stream = sys.stdin.buffer if path == DASH else path.open("rb")
    on_stop(lambda *_: os.dup2(os.open(os.devnull, os.O_RDONLY), stream.fileno()))
    return stream


def print_capture(capture: "Capture") -> None:
    errors.print(f"{capture.packets:,} IPv4 and ARP packets")
    for reason, frames in capture.skipped.most_common():
        errors.print(f"Skipped: {reason} ({frames:,})")
