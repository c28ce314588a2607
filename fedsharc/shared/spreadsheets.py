"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path
from typing import IO

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(frame: pd.DataFrame, out: Path | IO[str]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are untouched."""
    columns = [cells if cells.dtype.kind in "biufmM" else cells.map(_as_text) for _, cells in frame.items()]
    pd.concat(columns, axis=1).to_csv(out, index=False, header=[_as_text(name) for name in frame.columns])


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and pd.isna(pd.to_numeric(cell, errors="coerce")):
        return f"'{cell}"
    return cell
