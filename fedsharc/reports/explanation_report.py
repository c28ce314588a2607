"""The page that `explain` writes."""

from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.reports import row_plots, sample_plots
from fedsharc.reports.explained import Explained
from fedsharc.reports.pages import render_page


def check_page_name(out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the explanation is a web page. End the name in .html.")


def write_explanation(explained: Explained, out: Path) -> None:
    page = render_page("explanation.html", found=explained, row_plots=row_plots, sample_plots=sample_plots)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error
