"""`fedsharc detect`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import fedsharc
from fedsharc.cli.console import errors, exit_status


def detect(
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A table, or a folder or zip archive of them.")],
    out: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file.", show_default="CSV on standard output")
    ] = None,
) -> None:
    """Write each input row with its predicted class and the model's confidence."""
    from fedsharc.client.detection import predictions

    with exit_status():
        detector = fedsharc.load_model(model)
        found = predictions.detect(detector, source, out or sys.stdout.buffer)
    counts = ", ".join(f"{name} {rows:,}" for name, rows in found.predicted.most_common())
    errors.print(f"{found.predicted.total() + found.empty:,} rows" + f": {counts}" * bool(counts))
    for note in found.notes:
        errors.print(f"Note: {note}")
    for reason, lines in found.left_out.items():
        errors.print(f"Left out: {reason} ({lines:,})")
    if found.incomplete:
        errors.print(f"Note: {found.incomplete:,} rows were scored with some of the model's features missing.")
    if found.empty:
        errors.print(f"Note: {found.empty:,} rows have none of the model's features, and so no prediction.")
    for name, cells in found.rare.most_common():
        doubt = " Check that it is written as in the training rows." * (cells > found.predicted.total() / 2)
        errors.print(f"Note: {cells:,} rows have a value of {name} that training saw seldom or never.{doubt}")
    if found.garbled:
        errors.print(f"Note: {found.garbled:,} cells hold U+FFFD for bytes that are not UTF-8. Save as CSV UTF-8.")
    if detector.bundle.synthetic:
        errors.print("Note: this model was trained on synthetic traffic, and knows nothing of a real network.")
