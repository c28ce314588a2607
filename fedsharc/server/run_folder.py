"""The run folder: claimed before the run, taken up again after a stop, filled after it, never overwritten."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, RunError, writing
from fedsharc.data.options import DATAFRAME
from fedsharc.data.writers import write_csv
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.folder import Bundle, write_bundle
from fedsharc.reports.figures import figures_saved
from fedsharc.reports.pages import render_run_report
from fedsharc.server.configuration import SETTINGS, flat_params, read_choices, resolve_settings
from fedsharc.server.federation.checkpoint import Checkpoint
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.results import RoundScores, Summary, made_up
from fedsharc.shared.run_config import new_run_id
from fedsharc.shared.settings import Settings, tagged

MODEL, SUMMARY, REPORT = "model", "summary.json", "report.html"
ROUNDS, CHECKPOINT, FIGURES = "rounds.csv", "checkpoint", "figures"
_MIXTURES = "mixtures.safetensors"
_IDENTITY, _CHECKPOINT_FORMAT = "run.json", 2


def is_unfinished(out: Path) -> bool:
    return (out / CHECKPOINT / _IDENTITY).is_file()


def resume_advice(out: Path) -> str:
    return f"What was done is kept. Continue with --resume --out {out}"


def check_unused(out: Path) -> None:
    try:
        is_used = out.exists() and (not out.is_dir() or any(out.iterdir()))
    except OSError as error:
        raise InputError(f"{out}: cannot be used ({error.strerror}). Choose another --out.") from error
    if is_used and is_unfinished(out):
        raise InputError(f"{out}: holds an unfinished run. Continue it with --resume, or choose another --out.")
    if is_used:
        raise InputError(f"{out}: already exists, and is never overwritten. Choose another --out, or remove it.")


@contextmanager
def open_run_folder(out: Path, settings: Settings, rows: str, resume: bool, advice: str) -> Iterator[Checkpoint]:
    """The checkpoint lasts until the run is finished. Only wrong input to a new run gives the name back.

    `advice` says how to go on after a stop.
    """
    was_there, folder = out.exists(), out / CHECKPOINT
    if not resume:
        _claim(out, settings, rows)
    try:
        with FileLock(folder / "lock", timeout=0):
            run = _identify(out, rows)
            write_atomically(out / SETTINGS, settings.to_toml().encode(), mode=(out / SETTINGS).stat().st_mode)
            yield Checkpoint(folder, run, settings.is_private)
    except Timeout as error:
        raise InputError(f"{out}: its run is still going. Stop that one first.") from error
    except InputError:
        if not resume:
            shutil.rmtree(folder)
            (out / SETTINGS).unlink()
            if not was_there:
                out.rmdir()
        raise
    except (RunError, OSError, KeyboardInterrupt) as stop:
        if isinstance(stop, KeyboardInterrupt):
            if advice:
                stop.add_note(advice)
            raise
        cause = f"{out}: cannot be written ({stop.strerror}). Make room there." if isinstance(stop, OSError) else stop
        raise RunError(f"{cause}\n{advice}".strip()) from stop
    (folder / _IDENTITY).unlink()
    shutil.rmtree(folder)


def _claim(out: Path, settings: Settings, rows: str) -> None:
    check_unused(out)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        # It fails if another run got here first. Its totals say more than the report does, so it is private.
        (out / CHECKPOINT).mkdir(mode=0o700)
        (out / SETTINGS).write_text(settings.to_toml(), encoding="utf-8")
        identity = {"format": _CHECKPOINT_FORMAT, "run": new_run_id(), "rows": rows}
        write_atomically(out / CHECKPOINT / _IDENTITY, json.dumps(identity).encode())


def _identify(out: Path, rows: str) -> str:
    identity = json.loads((out / CHECKPOINT / _IDENTITY).read_bytes())
    if identity["format"] > _CHECKPOINT_FORMAT:
        raise InputError(f"{out}: was started by a later fedsharc. Upgrade to resume it.")
    if identity["rows"] != rows:
        raise InputError(f"{out}: was started on other rows. Restore the files as they were, or start a new run.")
    if identity["format"] < _CHECKPOINT_FORMAT:
        # Format 2 only adds to format 1.
        write_atomically(out / CHECKPOINT / _IDENTITY, json.dumps(identity | {"format": _CHECKPOINT_FORMAT}).encode())
    return identity["run"]


def write_run(out: Path, settings: Settings, summary: Summary, bundle: Bundle, run: str) -> None:
    """The model and the summary come first: if drawing the report is cut short, the results are safe."""
    shutil.rmtree(out / MODEL, ignore_errors=True)  # of an earlier try at this very step
    write_bundle(bundle, out / MODEL, run)
    (out / SUMMARY).write_text(summary.model_dump_json(indent=1) + "\n", encoding="utf-8")
    write_csv(rounds_table(summary), out / ROUNDS)
    origin = summary.data.origin
    with figures_saved(out / FIGURES if settings.figure_files else None, made_up(origin.synthetic, origin.injected)):
        (out / REPORT).write_text(render_run_report(summary, settings), encoding="utf-8")


def write_mixtures(out: Path, mixtures: Mixtures) -> None:
    """They say more of the rows than the report does, so only the owner may read them."""
    write_atomically(out / _MIXTURES, Envelope.of(mixtures).to_bytes())


def read_mixtures(out: Path) -> Mixtures | None:
    """None for a run of 0.1."""
    try:
        return Envelope.from_arrays(safetensors.numpy.load((out / _MIXTURES).read_bytes())).open(Mixtures)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{out / _MIXTURES}: cannot be read ({error}). Copy it again, as its owner.") from error


def read_summary(out: Path) -> Summary:
    return Summary.model_validate_json((out / SUMMARY).read_bytes())


def rounds_table(summary: Summary) -> pd.DataFrame:
    rows = [
        {"features": len(model.features), **scores.model_dump()} for model in summary.models for scores in model.rounds
    ]
    return pd.DataFrame(rows, columns=["features", *RoundScores.model_fields])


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
    saved = read_choices(folder / SETTINGS)
    before, now = (
        absolute(resolve_settings(saved | more)) for more in ({}, read_choices(config) | flat_params(changes))
    )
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
