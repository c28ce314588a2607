"""The run folder: claimed before the run, filled after it, never overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedsharc.reports.run_report import render_run_report
from fedsharc.shared.bundle import Bundle, write_bundle
from fedsharc.shared.errors import InputError, RunError
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings
from fedsharc.shared.spreadsheets import write_csv

SETTINGS, MODEL, SUMMARY, REPORT = "settings.toml", "model", "summary.json", "report.html"
ROUNDS = "rounds.csv"


def check_unused(out: Path) -> None:
    try:
        is_used = out.exists() and (not out.is_dir() or any(out.iterdir()))
    except OSError as error:
        raise InputError(f"{out}: cannot be used ({error.strerror}). Choose another --out.") from error
    if is_used:
        raise InputError(f"{out}: already exists, and is never overwritten. Choose another --out, or remove it.")


@contextmanager
def claim_run_folder(out: Path, settings: Settings) -> Iterator[None]:
    """Write the settings, which keeps other runs out. A run that stops with no result gives the name back."""
    check_unused(out)
    was_there = out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        with (out / SETTINGS).open("x", encoding="utf-8") as file:
            file.write(settings.to_toml())
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error
    try:
        yield
    except BaseException:
        if list(out.iterdir()) == [out / SETTINGS]:
            (out / SETTINGS).unlink()
            if not was_there:
                out.rmdir()
        raise


def write_run(out: Path, settings: Settings, summary: Summary, bundle: Bundle) -> None:
    """The model and the summary come first: if drawing the report is cut short, the results are safe."""
    try:
        write_bundle(bundle, out / MODEL)
        (out / SUMMARY).write_text(summary.model_dump_json(indent=1) + "\n", encoding="utf-8")
        write_csv(_rounds(summary), out / ROUNDS)
        (out / REPORT).write_text(render_run_report(summary, settings), encoding="utf-8")
    except OSError as error:
        raise RunError(f"{out}: cannot be written ({error.strerror}). Make room there and run again.") from error
    except KeyboardInterrupt as stop:
        raise RunError(f"Stopped before the report was drawn. What was finished is in {out}.") from stop


def read_summary(out: Path) -> Summary:
    return Summary.model_validate_json((out / SUMMARY).read_bytes())


def _rounds(summary: Summary) -> pd.DataFrame:
    return pd.DataFrame(
        {"features": len(model.features), **scores.model_dump()} for model in summary.models for scores in model.rounds
    )
