"""`fedsharc inspect`."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from fedsharc.cli import options
from fedsharc.cli.console import errors, exit_status, number_table, output, progress_bars

if TYPE_CHECKING:
    from fedsharc.data.inspection import Inspection


@options.with_settings(*options.READING)
def inspect(
    context: typer.Context,
    data: Annotated[list[Path], typer.Argument(help="Tables, or folders or zip archives of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    save_layout: Annotated[Path | None, typer.Option(help="Write the layout to a new TOML file, to edit.")] = None,
    **_: object,
) -> None:
    """Show what tables hold: layout, classes, dropped columns, duplicates and faults."""
    from fedsharc.simulations.inputs import inspect_inputs

    with exit_status(), progress_bars(quiet=True) as progress:
        found = inspect_inputs(options.given_settings(context), progress, save_layout)
    if as_json:
        typer.echo(found.model_dump_json(indent=1))
    else:
        _print(found)
    if save_layout:
        errors.print(f"Wrote {save_layout}. Edit it, then pass it as --layout.")


def _print(found: "Inspection") -> None:
    files = f"{found.files:,} file{'s' * (found.files > 1)}"
    output.print(f"{found.layout}: {found.rows:,} rows in {files}\n", style="bold")
    classes = number_table("Class", "Rows", "Share", pad_edge=False)
    for name, rows in found.classes.items():
        classes.add_row(name + " (benign)" * (name == found.benign), f"{rows:,}", f"{rows / found.rows:.2%}")
    output.print(classes)
    facts = Table("", "", box=None, show_header=False, pad_edge=False)
    for column in facts.columns:
        column.overflow = "fold"
    for name, text in {
        f"{len(found.features)} features": ", ".join(found.features),
        "Categorical": ", ".join(found.categorical),
        "Missing values": _counts(found.missing),
        "Infinite values": _counts(found.infinite),
        "Duplicates": f"{found.duplicate_share:.2%} of the rows repeat an earlier one",
        "Conflicts": f"{found.conflict_share:.2%} of the rows equal a row of another class",
        "Left out": _counts(found.left_out),
    }.items():
        facts.add_row(name, text or "none")
    output.print("", facts)
    for heading, reasons in (("Dropped columns", found.dropped), ("Possible leakage", found.suspects)):
        if reasons:
            output.print("", _by_reason(heading, reasons))
    for note in found.notes:
        output.print(f"\nNote: {note}", soft_wrap=True)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _by_reason(heading: str, reasons: Mapping[str, str]) -> Table:
    table, columns = Table(heading, "Why", box=None, pad_edge=False), defaultdict(list)
    table.columns[0].overflow = "fold"
    for name, reason in reasons.items():
        columns[reason].append(name)
    for reason, names in columns.items():
        table.add_row(", ".join(names), reason)
    return table
