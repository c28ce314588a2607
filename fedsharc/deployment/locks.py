"""One of each long command for a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedsharc.core.errors import InputError, writing


@contextmanager
def alone(folder: Path, command: str) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    with writing(folder, "Check its owner and the disk."):
        try:
            held = FileLock(_lock(folder, command), timeout=1).acquire()  # `is_running` holds it for a moment
        except Timeout as error:
            raise InputError(f"{folder}: `{command}` is already running for it. Stop that one first.") from error
    with held:
        yield


def is_running(folder: Path, command: str) -> bool:
    try:
        with FileLock(_lock(folder, command), timeout=0):
            return False
    except Timeout:
        return True


def _lock(folder: Path, command: str) -> Path:
    return folder / f".{command.split()[-1]}.lock"
