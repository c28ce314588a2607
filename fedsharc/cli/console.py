"""The standard streams: progress and errors on standard error, and captures on standard input."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.progress import Progress

# No markup: paths and labels are the user's text, and may hold brackets.
errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
output = Console(markup=False, highlight=False, emoji=False)
if TYPE_CHECKING:
    from fedsharc.packets.capture import Capture

DASH = Path("-")


@contextmanager
def exit_status() -> Iterator[None]:
    """One message and no traceback: status 2 for wrong input, 1 for a failed run."""
    on_stop(_stop)
    try:
        yield
    except (InputError, RunError) as error:
        errors.print(f"Error: {error}", style="red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as stop:
        errors.print("Stopped.", *getattr(stop, "__notes__", ()))
        raise typer.Exit(130) from None


@contextmanager
def output_errors() -> Iterator[None]:
    """Around every command: one message for a full disk or the like, wherever it strikes."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        with suppress(OSError):
            # Python would flush it again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            place = error.filename or "The output cannot be written"
            errors.print(f"Error: {place}: {error.strerror or error}. Check the disk and the path.", style="red")
        sys.exit(1)


def on_stop(handler: Callable[..., object]) -> None:
    """For Ctrl-C, a polite kill and a closed terminal. Under nohup, hang-ups stay ignored."""
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], handler)


def _stop(*_: object) -> None:
    with suppress(OSError):
        os.write(2, b"\nStopping...\n")
    raise KeyboardInterrupt


class ProgressBars(Progress):
    """A bar with the time left for each stage; in a log file, a line when each stage ends."""

    def __init__(self, display: bars.Progress, quiet: bool) -> None:
        self._display, self._quiet = display, quiet

    def begin(self, stage: str, exchanges: int) -> None:
        self._stage, self._started = stage, time.perf_counter()
        self._task = self._display.add_task(stage, total=exchanges or None)

    def advance(self, exchanges: float) -> None:
        self._display.advance(self._task, exchanges)

    def wait(self, missing: str) -> None:
        self._display.update(self._task, description=self._stage + f", waiting for {missing}" * bool(missing))
        if missing and not errors.is_terminal:
            errors.print(f"{self._stage}: waiting for {missing}")

    def end(self) -> None:
        self._display.update(self._task, total=1, completed=1)
        if not errors.is_terminal and not self._quiet:
            errors.print(f"{self._stage}: {time.perf_counter() - self._started:.1f} s")

    def note(self, text: str) -> None:
        errors.print(f"Note: {text}")


@contextmanager
def progress_bars(quiet: bool = False) -> Iterator[Progress]:
    """`quiet` leaves nothing behind on the screen or in a log."""
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with bars.Progress(
        *columns, console=errors, disable=not errors.is_terminal, refresh_per_second=4, transient=quiet
    ) as display:
        yield ProgressBars(display, quiet)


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
    errors.print(f"{capture.packets:,} packets")
    for reason, frames in capture.skipped.most_common():
        errors.print(f"Skipped: {reason} ({frames:,})")


def number_table(first: str, *headings: str, **options: Any) -> Table:
    return Table(first, *(Column(heading, justify="right") for heading in headings), box=None, **options)


def print_notes(notes: Iterable[str], left_out: Mapping[str, int] | None = None) -> None:
    for reason, lines in (left_out or {}).items():
        errors.print(f"Left out: {reason} ({lines:,})")
    for note in notes:
        errors.print(f"Note: {note}")
