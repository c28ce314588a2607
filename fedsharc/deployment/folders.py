"""What the coordinator's folder and a site's have in common."""

from contextlib import AbstractContextManager
from pathlib import Path

from fedsharc.core.errors import InputError, writing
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
