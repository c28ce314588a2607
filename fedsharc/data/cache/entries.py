"""Large inputs are parsed once. Each table then has a folder of Arrow files, which a change to it makes void."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from fedsharc.core.atomic import replacing
from fedsharc.core.errors import writing
from fedsharc.core.version import __version__
from fedsharc.data.cache.segments import Segment, StoredTable
from fedsharc.data.readers.sources import Source

_INDEX = "index.json"
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    """A folder of its own inside the user's choice, because whatever is stale in it gets deleted."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsharc"
    return Path(os.environ.get("FEDSHARC_CACHE") or usual) / "parsed-tables"


def entry_for(source: Source, reading: object) -> Path:
    """The folder for that source as it is now, when read in that way."""
    file = source.file.resolve()
    now = file.stat()
    # The time of the last change of status, too: a copy can keep the size and the time of writing.
    state = now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino, __version__
    return cache_folder() / f"{_digest(str(file), source.member)}-{_digest(state)}-{_digest(reading)}"


def load_entry(entry: Path, title: str) -> StoredTable | None:
    """None if the entry is absent or incomplete."""
    with suppress(OSError, ValueError, KeyError):
        segments = []
        for place, fields in enumerate(json.loads((entry / _INDEX).read_bytes())["segments"]):
            if segment_file(entry, place).stat().st_size != fields.pop("bytes"):
                return None
            segments.append(Segment(contents=segment_file(entry, place), **fields))
        return StoredTable(title, segments, entry)
    return None


def segment_file(folder: Path, place: int) -> Path:
    return folder / f"{place}.arrow"


@contextmanager
def draft_folder() -> Iterator[Path]:
    """A folder to write entries in, so that a half-written one is never found. Only its owner can read it."""
    with writing_cache():
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        _delete_orphans()
        folder = Path(mkdtemp(dir=cache_folder(), prefix="draft-"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_entry(entry: Path) -> None:
    """Delete what is left of this entry, and the entries of earlier states of its source."""
    source, state, _ = entry.name.split("-")
    for other in entry.parent.glob(f"{source}-*"):
        if other == entry or other.name.split("-")[1] != state:
            shutil.rmtree(other, ignore_errors=True)


def publish_entry(draft: Path, entry: Path, source: Source, segments: Sequence[Segment]) -> None:
    described = [
        {name: value for name, value in asdict(segment).items() if name != "contents"}
        | {"bytes": segment_file(draft, place).stat().st_size}
        for place, segment in enumerate(segments)
    ]
    (draft / _INDEX).write_text(json.dumps({"file": str(source.file.resolve()), "segments": described}), "utf-8")
    # Another process may have finished the same entry first, which serves as well.
    with suppress(OSError):
        draft.rename(entry)


def remembered(table: StoredTable, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """An array that follows from the table, kept beside it if the table is in the cache."""
    if not table.folder:
        return compute()
    file = table.folder / f"{_digest(key)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(file, mmap_mode="r")
    array = compute()
    with writing_cache(), replacing(file) as partial:
        np.save(partial, array)
    return array


def writing_cache() -> AbstractContextManager[None]:
    return writing(cache_folder(), "Make room there for the cache, or set FEDSHARC_CACHE to another folder.")


def _delete_orphans() -> None:
    """The rows of a deleted file must not live on here, nor the drafts of a killed process."""
    for folder in cache_folder().iterdir():
        with suppress(OSError, ValueError, KeyError):
            if folder.name.startswith("draft-"):
                is_orphan = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            else:
                is_orphan = not Path(json.loads((folder / _INDEX).read_bytes())["file"]).exists()
            if is_orphan:
                shutil.rmtree(folder)


def _digest(*described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]
