"""From what the user chose, on the command line or in a file, to the settings of a run."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedsharc.core.errors import InputError
from fedsharc.core.records import listed
from fedsharc.core.toml_files import read_toml
from fedsharc.shared.recipes import IMPLIED_SETTINGS, NOT_POOLED, implied_by
from fedsharc.shared.settings import FILE_SETTINGS, Settings


def resolve_settings(changes: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """The recipe's defaults, then the file `config`, then `changes`."""
    chosen = chosen_in(Path(config), read_toml(Path(config))) if config else {}
    chosen |= changes
    if chosen.get("pooled") is True:
        chosen = {name: value for name, value in chosen.items() if name not in NOT_POOLED}
    try:
        return Settings(**implied_by(chosen) | chosen | {"implied": sorted(IMPLIED_SETTINGS - chosen.keys())})
    except ValidationError as error:
        faults = [
            _describe(fault, config if fault["loc"] and fault["loc"][0] not in changes else None)
            for fault in error.errors()
            if not fault["loc"] or fault["loc"][0] in chosen
        ]
        raise InputError("\n".join(faults)) from error


def chosen_in(file: Path, written: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings, less the implied ones that are unedited, and with paths taken as relative to the file."""
    implied = {name: Settings.model_fields[name].default for name in IMPLIED_SETTINGS} | implied_by(written)
    unchosen = [name for name in listed(written.get("implied", ())) if (name, written.get(name)) in implied.items()]
    chosen = {name: value for name, value in written.items() if name not in (*unchosen, "implied")}
    for name in chosen.keys() & {"data", "test"}:
        chosen[name] = [str(file.parent / str(path)) for path in listed(chosen[name])]
    for name, suffix in FILE_SETTINGS.items():
        if str(chosen.get(name)).endswith(suffix):
            chosen[name] = str(file.parent / chosen[name])
    return chosen


def _describe(fault: Mapping[str, Any], config: str | Path | None) -> str:
    if not fault["loc"]:
        return f"{fault['ctx']['error']}."
    place = f"{config}: {fault['loc'][0]}" if config else fault["loc"][0]
    if fault["type"] == "extra_forbidden":
        name = "dirichlet_alpha" if fault["loc"][0] == "alpha" else fault["loc"][0]
        close = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.45)
        return f"{place}: no such setting. " + (f"Did you mean {close[0]}?" if close else "Remove it.")
    return f"{place}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
