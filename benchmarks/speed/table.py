"""`python -m benchmarks speed`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.measuring import print_table

# Imported on demand, so that a row does not need the other rows' peers.
_ROWS = {
    "selection": ("selecting", "compare"),
    "shap": ("ranking", "compare"),
    "permutation": ("ranking", "compare_at_equal_error"),
    "cpu": ("training", "compare_on_cpu"),
    "gpu": ("training", "compare_on_gpu"),
    "boosting": ("boosting", "compare"),
    "flower": ("whole_runs", "compare_time_to_score"),
    "default": ("whole_runs", "compare_default"),
}


def speed(
    train: Annotated[Path | None, typer.Argument()] = None,
    test: Annotated[Path | None, typer.Argument()] = None,
    row: Annotated[list[str] | None, typer.Option(help=f"{', '.join(_ROWS)}. Default: all.")] = None,
) -> None:
    """Each costly step beside its peer, on the same rows. Without files, the rows are synthetic."""
    if bool(train) != bool(test) or not set(row or ()) <= _ROWS.keys():
        raise typer.BadParameter(f"Give both files or neither, and rows from {', '.join(_ROWS)}.")
    files = {"data": str(train), "test": str(test)} if train else {}
    found = (
        compared
        for module, function in map(_ROWS.__getitem__, row or _ROWS)
        for compared in getattr(import_module(f"{__package__}.{module}"), function)(files)
    )
    print_table(
        (
            "Work",
            "Peer, s",
            "fedsharc, s",
            "Ratio",
            "Peak MiB",
            "Quality" + " on synthetic traffic" * (not files) + ", the peer's first",
        ),
        (
            (
                each.work,
                *(f"{side.seconds:.3g}" for side in (each.peer, each.own)),
                f"{each.peer.seconds / each.own.seconds:,.2f}",
                f"{each.peer.peak_mib:,.0f}, {each.own.peak_mib:,.0f}",
                each.quality,
            )
            for each in found
        ),
    )
