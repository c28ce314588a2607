"""`fedsharc features`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedsharc.cli.console import errors, exit_status, input_of, print_capture, print_notes
from fedsharc.cli.options import HomeNets
from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_WINDOW


def features(
    source: Annotated[
        Path,
        typer.Argument(metavar="CAPTURE", help="A capture or a Zeek log, a folder of them, or - for standard input."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file.", show_default="CSV on standard output")
    ] = None,
    label: Annotated[
        str, typer.Option(help="The label of every row; with --labels, of those outside the ranges.", metavar="NAME")
    ] = "",
    labels: Annotated[
        Path | None, typer.Option(help="A table of time ranges: start, end, label.", metavar="FILE")
    ] = None,
    rows: Annotated[
        Literal["windows", "devices"],
        typer.Option(help="CICIoT2023's 39 columns, or a row for each device and period."),
    ] = "windows",
    window: Annotated[
        int | None, typer.Option(help="Packets in each window.", min=2, max=MAX_WINDOW, show_default="10")
    ] = None,
    home_net: HomeNets = None,
) -> None:
    """Turn a capture into a table."""
    from fedsharc.data.layouts.window_rules import SHORT
    from fedsharc.packets.capture import Capture
    from fedsharc.packets.extraction import extract

    with exit_status():
        if window and rows == "devices":
            raise InputError("--window: device rows go by time, not by packets. Remove it, or --rows devices.")
        if home_net and rows == "windows":
            raise InputError("--home-net: windows take no notice of who is local. Add --rows devices.")
        capture, size = Capture(input_of(source), home_net or ()), window or SHORT if rows == "windows" else None
        found = extract(capture, out or sys.stdout.buffer, size, label, labels)
    print_capture(capture)
    counts = ", ".join(f"{name} {rows:,}" for name, rows in found.labelled.most_common())
    errors.print(f"{found.rows:,} rows" + f": {counts}" * bool(counts))
    print_notes(found.notes)
