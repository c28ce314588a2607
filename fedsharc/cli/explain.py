"""`fedsharc explain`."""

from pathlib import Path
from typing import Annotated

import typer

import fedsharc
from fedsharc.cli.console import exit_status, input_of, output, print_notes
from fedsharc.cli.options import Benign, HomeNets
from fedsharc.core.errors import InputError


def explain(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="Tables or a capture, as for detect.")],
    row: Annotated[
        list[int] | None,
        typer.Option(help="A row to explain, from 1. May be repeated.", show_default="three typical ones"),
    ] = None,
    benign: Benign = None,
    home_net: HomeNets = None,
    out: Annotated[Path, typer.Option(help="The page, an .html file.")] = Path("explanation.html"),
) -> None:
    """Write a page on a capture's incidents and devices, or on why rows got their class."""
    from fedsharc.detection import explanations
    from fedsharc.detection.device_traffic import DeviceTraffic
    from fedsharc.detection.predictions import open_traffic
    from fedsharc.detection.sensor.running import AlertOptions
    from fedsharc.detection.sensor.story import tell_story
    from fedsharc.reports.pages import check_page_name, write_explanation

    with exit_status():
        check_page_name(out)
        detector = fedsharc.load_model(model)
        traffic = open_traffic(detector, input_of(source), home_net or ())
        if isinstance(traffic, DeviceTraffic) and not row:
            options = AlertOptions(open_traffic(detector, benign) if benign else None)
            write_explanation(tell_story(detector, traffic, options), out)
        elif benign:
            raise InputError("--benign: it bears on incidents, and this page explains rows. Remove it.")
        else:
            write_explanation(explained := explanations.explain(detector, traffic, row or ()), out)
            print_notes(explained.notes)
    output.print(str(out), soft_wrap=True)
