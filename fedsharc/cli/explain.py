"""`fedsharc explain`."""

from pathlib import Path
from typing import Annotated

import typer

import fedsharc
from fedsharc.cli.console import exit_status, input_of, output, print_notes


def explain(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="Tables or a capture, as for detect.")],
    row: Annotated[
        list[int] | None,
        typer.Option(help="A row to explain, from 1. May be repeated.", show_default="three typical ones"),
    ] = None,
    out: Annotated[Path, typer.Option(help="The page, an .html file.")] = Path("explanation.html"),
) -> None:
    """Write a page on why rows got their class."""
    from fedsharc.detection import explanations
    from fedsharc.detection.predictions import open_traffic
    from fedsharc.reports.pages import check_page_name, write_explanation

    with exit_status():
        check_page_name(out)
        detector = fedsharc.load_model(model)
        explained = explanations.explain(detector, open_traffic(detector, input_of(source)), row or ())
        write_explanation(explained, out)
    print_notes(explained.notes)
    output.print(str(out), soft_wrap=True)
