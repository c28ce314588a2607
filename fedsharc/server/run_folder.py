"""The run folder: claimed before the run, filled after it, never overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedsharc.reports.run_report import render_run_report
from fedsharc.shared.bundle import Bundle, write_bundle
from fedsharc.shared.errors import InputError, RunError
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings

SETTINGS, MODEL, SUMMARY, REPORT = "settings.toml", "model", "summary.json", "report.html"


def check_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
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
    finally:
        if list(out.iterdir()) == [out / SETTINGS]:
            (out / SETTINGS).unlink()
            if not was_there:
                out.rmdir()


def write_run(out: Path, settings: Settings, summary: Summary, bundle: Bundle) -> None:
    try:
        write_bundle(bundle, out / MODEL)
        (out / SUMMARY).write_text(summary.model_dump_json(indent=1) + "\n", encoding="utf-8")
        (out / REPORT).write_text(render_run_report(summary, settings), encoding="utf-8")
    except OSError as error:
        raise RunError(f"{out}: cannot be written ({error.strerror}). Make room there and run again.") from error


def read_summary(out: Path) -> Summary:
    return Summary.model_validate_json((out / SUMMARY).read_bytes())
