"""Runs the SuperLink or a SuperNode as a child process, starts it again when it ends, and takes it along."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import NoReturn

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.logs import log_to_standard_error
from fedsharc.deployment.locks import alone

SUPERLINK, SUPERNODE = "fedsharc.deployment.coordinator_process", "fedsharc.deployment.site_process"
# Exit statuses of a child that another start would not help. It leaves its message in a file.
_FINAL = {InputError: 64, RunError: 65}
_OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
# Freed memory goes back to the system, and is not kept for each thread.
_FRUGAL = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_MAX_PAUSE, _STOP_SECONDS = 30, 8
_log = logging.getLogger("fedsharc.supervision")


class Child:
    def __init__(self, module: str, folder: Path, log_file: Path | None, *more: str) -> None:
        # -P: a module in the working folder must not take the place of an installed one.
        self._command, self._log_file = [sys.executable, "-P", "-m", module, str(folder), *more], log_file
        self._stopping, self._starting = Event(), Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._last_words = folder / ".last-error"
        self._failure: Exception | None = None
        self._thread = Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise the error with which the child ended for good, if it did."""
        if self._failure:
            raise self._failure

    def wait(self) -> None:
        while self._thread.is_alive():
            time.sleep(0.2)
        self.check()

    def ask_to_stop(self) -> None:
        with self._starting:
            self._stopping.set()
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        self._thread.join(_STOP_SECONDS)
        if self._process and self._thread.is_alive():
            self._process.kill()
            self._thread.join()

    def _keep_running(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            started = time.monotonic()
            if (status := self._run_once()) is None or self._stopping.is_set():
                return
            for kind, final in _FINAL.items():
                if status == final:
                    self._failure = kind(self._last_words.read_text(encoding="utf-8"))
                    return
            pause = 1 if time.monotonic() - started > _MAX_PAUSE else min(2 * pause or 1, _MAX_PAUSE)
            _log.warning("The process ended with status %d. It starts again in %.0f s.", status, pause)

    def _run_once(self) -> int | None:
        variables = _FRUGAL | os.environ | _OFFLINE
        with self._starting:
            if self._stopping.is_set():
                return None
            with self._log_file.open("ab") if self._log_file else nullcontext() as log:
                self._process = process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables, start_new_session=True
                )
        with process:
            return process.wait()


@contextmanager
def supervised(module: str, folder: Path, quiet: bool = False, metrics: str = "") -> Iterator[Child]:
    """`quiet` sends the child's lines to a file in its folder."""
    child = Child(module, folder, folder / "log" if quiet else None, metrics)
    try:
        yield child
    finally:
        child.stop()


def run_until_stopped(module: str, folder: Path, command: str, metrics: str) -> NoReturn:
    """This process becomes one that has loaded nothing but this file, which is 50 MB less for as long as it runs."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, module, str(folder), command, metrics])


def _supervise(module: str, folder: str, command: str, metrics: str) -> int:
    """Returns the exit status."""
    log_to_standard_error()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            alone(Path(folder), command),
            supervised(module, Path(folder), metrics=metrics) as child,
        ):
            child.wait()
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def run_as_child(main: Callable[[Path, str], None]) -> None:
    """The other half. Standard input is a pipe that closes when the parent stops, even if it is killed."""
    folder = Path(sys.argv[1])
    log_to_standard_error()
    Thread(target=_end_with_parent, daemon=True).start()
    try:
        main(folder, sys.argv[2])
    except (InputError, RunError) as error:
        (folder / ".last-error").write_text(str(error), encoding="utf-8")
        os._exit(_FINAL[InputError if isinstance(error, InputError) else RunError])


def _end_with_parent() -> None:
    with suppress(OSError):
        os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_SECONDS / 2)
    os._exit(0)


if __name__ == "__main__":
    sys.exit(_supervise(*sys.argv[1:]))
