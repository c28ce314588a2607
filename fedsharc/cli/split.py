"""`fedsharc split`."""

from pathlib import Path
from typing import Annotated

import typer

from fedsharc.cli import options
from fedsharc.cli.console import errors, exit_status, number_table, output, print_notes, progress_bars


@options.with_settings(*options.PARTITION)
def split(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    data: options.Data = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    **_: object,
) -> None:
    """Write each simulated site's training and test rows to files."""
    from fedsharc.simulations.site_files import split_into_files

    with exit_status(), progress_bars(quiet=True) as progress:
        counts, origin = split_into_files(options.given_settings(context), config, out, progress)
    table = number_table("Site", *map(str.capitalize, counts.columns))
    for name, rows in counts.iterrows():
        table.add_row(name, *(f"{count:,}" for count in rows))
    output.print(table)
    print_notes(origin.notes, origin.left_out)
    errors.print(f"Wrote {'synthetic ' * origin.synthetic}rows to {out / 'train'} and {out / 'test'}.")
