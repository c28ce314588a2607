"""`fedsharc features`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedsharc.cli.console import errors, exit_status, input_of, print_capture, print_notes
from fedsharc.core.limits import MAX_WINDOW


def features(
    source: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A pcap or pcapng file, or - for standard input.")],
    out: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file.", show_default="CSV on standard output")
    ] = None,
    label: Annotated[
        str, typer.Option(help="The label of every row; with --labels, of those outside the ranges.", metavar="NAME")
    ] = "",
    labels: Annotated[
        Path | None, typer.Option(help="A table of time ranges: start, end, label.", metavar="FILE")
    ] = None,
    window: Annotated[int, typer.Option(help="Packets in each row.", min=2, max=MAX_WINDOW)] = 10,
) -> None:
    """Turn a capture into rows of CICIoT2023's 39 columns."""
    from fedsharc.packets.capture import Capture
    from fedsharc.packets.extraction import extract

    with exit_status():
        capture = Capture(input_of(source))
        found = extract(capture, out or sys.stdout.buffer, window, label, labels)
    print_capture(capture)
    counts = ", ".join(f"{name} {rows:,}" for name, rows in found.labelled.most_common())
    errors.print(f"{found.rows:,} rows" + f": {counts}" * bool(counts))
    print_notes(found.notes)
