"""What the coordinator's folder and a site's have in common."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedsharc.core.atomic import writing
from fedsharc.core.errors import InputError
from fedsharc.privacy import keys

SITE_CONFIG = "site.toml"


class KeyedFolder:
    path: Path
    key_file: str

    @property
    def key(self) -> keys.PrivateKey:
        return keys.read_key(self.path / self.key_file)

    @property
    def fingerprint(self) -> str:
        return keys.fingerprint(self.key.public_key())


def changing(folder: Path) -> AbstractContextManager[None]:
    return writing(folder, "Check its owner and the disk.")


def make_private(folder: Path) -> None:
    """A key is never overwritten, so the folder must be new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists, and is never overwritten. Choose another --folder, or remove it.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


def require(file: Path, command: str) -> None:
    with changing(file.parent):
        if not file.is_file():
            raise InputError(f"{file.parent}: has no {file.name}. Run `fedsharc {command} init`, or give its --folder.")


@contextmanager
def alone(folder: Path, command: str) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    with changing(folder):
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
