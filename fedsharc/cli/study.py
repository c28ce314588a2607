"""`fedsharc study`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

import fedsharc
from fedsharc.cli import options
from fedsharc.cli.console import errors, exit_status, output, progress_bars


@options.with_settings("test")
def study(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="A TOML file with a grid of settings.")],
    out: Annotated[Path, typer.Option(help="A new folder, or a study's folder to continue in.")],
    data: options.Data = None,
    assignments: options.Assignments = None,
    ray: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Spread the runs over a Ray cluster; 'local' starts one.")
    ] = "",
    **_: object,
) -> None:
    """Run a grid of simulations and their controls, and write results.csv and a report."""
    from fedsharc.reports.study_tables import caveat_of, format_mean

    with exit_status(), progress_bars() as progress:
        try:
            found = fedsharc.study(file, out=out, ray=ray, progress=progress, **options.given_settings(context))
        except KeyboardInterrupt as stop:
            stop.add_note("The finished runs are kept. Give the same command again to go on.")
            raise
    table = Table("Method", "Partition", f"Macro-F1{caveat_of(found.results)}", "Seeds", box=None)
    for (method, skew), row in found.means().iterrows():
        table.add_row(method, skew, format_mean(row), f"{row['seeds']:.0f}")
    output.print(table)
    if choice := found.choice:
        tuned = "".join(f", {name} {value}" for name, value in choice.tuned.items())
        output.print(f"\nChosen by cross-validation: {choice.best}{tuned}. Model: {out / 'model'}", soft_wrap=True)
    skipped = f"{found.skipped} runs were already done. " * bool(found.skipped)
    output.print(f"\n{skipped}Report: {found.report}", soft_wrap=True)
    for failure in found.failures:
        errors.print(f"Failed: {failure}", style="red")
    if found.failures:
        raise typer.Exit(1)
