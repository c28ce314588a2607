"""The user's TOML files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fedsharc.core.errors import InputError
from fedsharc.core.records import Record

Kind = TypeVar("Kind", bound=Record)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}). Check the path and that line.") from error


def read_record(kind: type[Kind], path: Path) -> Kind:
    try:
        return kind(**read_toml(path))
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {_describe(fault, kind)}." for fault in error.errors())) from error


def _describe(fault: Mapping[str, Any], kind: type[Record]) -> str:
    key = fault["loc"][0]
    if fault["type"] in ("extra_forbidden", "missing"):
        said = "is missing" if fault["type"] == "missing" else "no such key"
        return f"{key}: {said}. This file has {', '.join(kind.model_fields)}"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}"
    return f"{key}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}"
