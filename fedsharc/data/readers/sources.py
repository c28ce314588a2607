"""From the user's paths to streams of bytes: folders, zip archives and gzip."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.limits import FREE_EXPANSION, MAX_EXPANSION

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".labeled", ".binetflow", ".2format", ".log", ".json", ".jsonl")
_VAGUE = (".txt", ".log", ".json")  # such a file may be anything
_ENDING = re.compile(f"({'|'.join(map(re.escape, (*_SUFFIXES, '.pcap', '.pcapng', '.gz')))})+$", re.IGNORECASE)
# These may hold rows, so they are named when they are passed over.
_UNREAD = (".zip", ".bz2", ".xz", ".zst", ".7z", ".rar", ".tar", ".tgz", ".xls", ".xlsx")
_GZIP_START = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    """One table's bytes: a file, or a member of a zip archive."""

    file: Path
    size: int  # as stored
    member: str = ""
    was_named: bool = False  # by the user, and not just found in a folder or an archive

    @property
    def path(self) -> Path:
        return self.file / self.member.lstrip("/")

    @property
    def is_vague(self) -> bool:
        return self.path.name.lower().removesuffix(".gz").endswith(_VAGUE)

    @property
    def is_unread_kind(self) -> bool:
        return self.path.name.lower().removesuffix(".gz").endswith(_UNREAD)

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The unpacked bytes, and the stored ones beneath them, whose position tells the progress."""
        try:
            with ExitStack() as stack:
                if self.member:
                    stored = stack.enter_context(stack.enter_context(zipfile.ZipFile(self.file)).open(self.member))
                else:
                    stored = stack.enter_context(self.file.open("rb"))
                is_gzip = cast(io.BufferedReader, stored).peek(2).startswith(_GZIP_START)
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if is_gzip else stored, stored
        except InputError:
            raise
        # zipfile raises RuntimeError for a password, and its subclass for an unknown compression.
        except (OSError, EOFError, RuntimeError, csv.Error, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
            raise _unreadable(self.path, error) from error


def find_sources(paths: Iterable[str | Path]) -> list[Source]:
    """The given files, and the tables in the given folders and archives in name order. None is listed twice."""
    found: dict[tuple[Path, str], Source] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        if path.is_dir():
            files = [file for file in files_in(path) if _is_wanted(file.relative_to(path))]
            inside = [source for file in files for source in _unpack(file, was_named=False)]
        elif path.is_file():
            inside = _unpack(path, was_named=True)
        else:
            raise InputError(f"{path}: is a pipe or a device, which can be read only once. Save it to a file.")
        if all(source.is_unread_kind and not source.was_named for source in inside):
            raise InputError(f"{path}: holds no {', '.join(_SUFFIXES)} file. Unpack or export the rows to one.")
        found |= {(source.file.resolve(), source.member): source for source in inside}
    return list(found.values())


def files_in(folder: Path) -> list[Path]:
    """And below it, in name order, less the hidden ones."""
    return [file for file in sorted(_walk(folder, ())) if file.is_file() and not file.name.startswith(".")]


def is_table_name(file: Path) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def without_suffixes(name: str) -> str:
    return _ENDING.sub("", name)


def check_expansion(path: Path, stored: int, unpacked: int) -> None:
    if unpacked > max(FREE_EXPANSION, MAX_EXPANSION * stored):
        raise InputError(
            f"{path}: unpacks to over {MAX_EXPANSION} times its size, which is past the limit. "
            "If it really holds traffic, unpack it yourself."
        )


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not in circles."""
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise _unreadable(folder, error) from error
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif not entry.name.startswith((".", "lost+found")) and entry.resolve() not in (*above, folder.resolve()):
            yield from _walk(entry, (*above, folder.resolve()))


def _unpack(file: Path, was_named: bool) -> list[Source]:
    if file.suffix.lower() != ".zip":
        return [Source(file, file.stat().st_size, was_named=was_named)]
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if _is_wanted(PurePosixPath(member.filename))]
    except (OSError, zipfile.BadZipFile) as error:
        raise _unreadable(file, error) from error
    check_expansion(file, file.stat().st_size, sum(member.file_size for member in members))
    members.sort(key=lambda member: member.filename)
    return [Source(file, member.file_size, member.filename) for member in members if not member.is_dir()]


def _is_wanted(relative: PurePosixPath | Path) -> bool:
    """Hidden files are editors' checkpoints and macOS's metadata."""
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in relative.parts)
    return not is_hidden and relative.name.lower().removesuffix(".gz").endswith(_SUFFIXES + _UNREAD)


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return InputError(f"{path}: cannot be read ({reason}). Copy or export it again.")
