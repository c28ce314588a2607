"""The user's TOML files."""

import difflib
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedsharc.core.errors import InputError
from fedsharc.core.records import Kind, Record

_MAX_LISTED_KEYS = 20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}). Check the path and that line.") from error


def read_record(kind: type[Kind], path: Path) -> Kind:
    with explaining_faults(kind, lambda _: path):
        return kind(**read_toml(path))


@contextmanager
def explaining_faults(kind: type[Record], source: Callable[[str], object], noun: str = "key") -> Iterator[None]:
    """Turns a ValidationError into an InputError with a line for each fault.

    `source` gives the file that a key came from, or None for one that merely follows from another.
    """
    try:
        yield
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = ".".join(part for part in fault["loc"] if isinstance(part, str))
            if (file := source(key)) is not None:
                lines.append(": ".join(str(part) for part in (file, key, _describe(fault, kind, noun)) if part))
        raise InputError("\n".join(lines)) from error


def _describe(fault: Mapping[str, Any], kind: type[Record], noun: str) -> str:
    if fault["type"] == "value_error":
        return f"{fault['ctx']['error']}."
    if fault["type"] not in ("extra_forbidden", "missing"):
        return f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
    said, key = "is missing." if fault["type"] == "missing" else f"no such {noun}.", str(fault["loc"][-1])
    if len(known := kind.model_fields) <= _MAX_LISTED_KEYS:
        return f"{said} This file has {', '.join(known)}."
    close = [name for name in known if name.endswith(f"_{key}")] or difflib.get_close_matches(key, known, cutoff=0.45)
    return f"{said} Did you mean {close[0]}?" if close else f"{said} Remove it."
