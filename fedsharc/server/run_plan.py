"""The settings with which a run folder is started, or taken up again."""

from collections.abc import Mapping
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.toml_files import read_toml
from fedsharc.data.options import DATAFRAME
from fedsharc.server.configuration import chosen_in, resolve_settings
from fedsharc.server.run_folder import SETTINGS, SUMMARY, check_unused, is_unfinished
from fedsharc.shared.settings import Settings, tagged


def plan_run(
    changes: Mapping[str, Any], config: str | Path | None, out: str | PathLike[str] | None, resume: bool
) -> tuple[Settings, Path]:
    """A resumed run keeps its settings. Those that are given may repeat them, but not change its result."""
    if not resume:
        folder = Path(out or f"runs/{datetime.now():%Y-%m-%d-%H%M%S}")
        settings = resolve_settings(changes, config)
        check_unused(folder)
        return settings, folder
    if out is None:
        raise InputError("--resume: needs the run's folder. Add --out with it.")
    if not is_unfinished(folder := Path(out)):
        state = "is finished" if (folder / SUMMARY).exists() else "holds no unfinished run"
        raise InputError(f"{folder}: {state}, so there is nothing to resume. Check --out, or drop --resume.")
    saved = chosen_in(folder / SETTINGS, read_toml(folder / SETTINGS))
    chosen = (chosen_in(Path(config), read_toml(Path(config))) if config else {}) | dict(changes)
    before, now = (absolute(resolve_settings(given)) for given in (saved, saved | chosen))
    for name, value in before:
        if name not in (*tagged("waiting"), "implied") and getattr(now, name) != value:
            raise InputError(
                f"{name}: the run in {folder} has {value!r}, and cannot go on with {getattr(now, name)!r}. "
                "Drop that setting, or start a new run."
            )
    return now.replace(implied=before.implied), folder


def absolute(settings: Settings) -> Settings:
    """With paths that hold from any folder."""
    paths: dict[str, Any] = {name: str(path.resolve()) for name, path in settings.own_files.items()}
    for name in ("data", "test"):
        given = map(Path, getattr(settings, name))
        paths[name] = tuple(DATAFRAME if path.name == DATAFRAME else str(path.resolve()) for path in given)
    return settings.replace(**paths)
