"""The user's TOML files: settings, studies and layouts."""

import tomllib
from pathlib import Path
from typing import Any

from fedsharc.shared.errors import InputError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}). Check the path and that line.") from error
