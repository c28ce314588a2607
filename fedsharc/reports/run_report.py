"""A run's `report.html`."""

from pathlib import Path

from fedsharc.core.limits import MIN_ROWS
from fedsharc.reports import run_plots
from fedsharc.reports.pages import render_page
from fedsharc.selection.selector import SELECTORS
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings


def render_run_report(summary: Summary, settings: Settings) -> str:
    # A report gets passed around, so it names the files but not the folders they were in.
    shown = settings.replace(data=tuple(summary.data.origin.files), test=tuple(summary.data.origin.test_files))
    shown = shown.replace(strategy=Path(settings.strategy).name)
    selector = SELECTORS[settings.selector] if settings.has_vote else None
    return render_page(
        "run.html", summary=summary, settings=shown, selector=selector, plots=run_plots, fewest_rows=MIN_ROWS
    )
