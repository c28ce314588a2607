"""The user's TOML files."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fedsharc.shared.errors import InputError
from fedsharc.shared.records import Record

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
        fault = error.errors()[0]
        said = "no such key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{path}: {fault['loc'][0]}: {said}. This file has the keys {', '.join(kind.model_fields)}."
        ) from error
