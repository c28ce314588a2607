"""Files to tables, and a table's columns to numbers."""

import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsharc.shared.data.layout import numeric_columns, plain
from fedsharc.shared.errors import InputError

SUFFIXES = (".csv", ".csv.gz", ".parquet")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    source: str  # the file's path, for messages
    row_word: str = "row"  # what the frame's index counts
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows

    def column(self, name: str) -> pd.Series | None:
        """The column of that name, whatever its case and spacing here."""
        found = [index for index, column in enumerate(self.frame.columns) if plain(column) == plain(name)]
        if len(found) > 1:
            raise InputError(f"{self.source}: {len(found)} columns are named '{name}'. Keep one of them.")
        return self.frame.iloc[:, found[0]] if found else None

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Those columns as float32 [rows, columns]. Empty and infinite cells become NaN."""
        values = np.empty((len(self.frame), len(names)), np.float32)
        for index, name in enumerate(names):
            cells = self.column(name)
            if cells is None:
                raise InputError(f"{self.source}: has no column '{name}'. Export the table with it.")
            parsed = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
            self._refuse_text(name, cells[np.isnan(parsed)].dropna())
            # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
            finite = np.clip(parsed, -_FLOAT32_MAX, _FLOAT32_MAX) + 0.0
            values[:, index] = np.where(np.isfinite(parsed), finite, np.nan)
        return values

    def _refuse_text(self, name: str, unparsed: pd.Series) -> None:
        text = unparsed[~unparsed.astype(str).str.strip().str.lower().isin(["", "nan"])]
        if len(text):
            raise InputError(
                f"{self.source}, {self.row_word} {text.index[0]}: '{text.iloc[0]}' in column '{name}' "
                "is not a number. Correct the cell, or empty it if the value is unknown."
            )


def find_files(paths: Iterable[str | Path]) -> list[Path]:
    """The given files, and the tables under the given folders in name order. None is listed twice."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        inside = sorted(filter(_is_table, path.rglob("*"))) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path}: holds no {', '.join(SUFFIXES)} file. Name the folder that does.")
        found |= {file.resolve(): file for file in inside}
    return list(found.values())


def read_table(path: Path) -> Table:
    if not path.name.lower().endswith(SUFFIXES):
        raise InputError(f"{path}: is not a {', '.join(SUFFIXES)} file. Save the table as one of those.")
    try:
        if path.suffix.lower() == ".parquet":
            # Nullable types, because a float cannot hold a long identifier beside an empty cell.
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
            frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            return Table(frame.set_axis(range(1, len(frame) + 1)), str(path))
        return _read_csv(path)
    except (OSError, EOFError, ValueError, csv.Error, zlib.error, pa.ArrowException) as error:
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"{path}: cannot be read ({reason}). Copy or export it again.") from error


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".") and path.is_file()


def _open_text(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="")


def _read_csv(path: Path) -> Table:
    with _open_text(path) as text:
        header = next(csv.reader(text), [])
    if not header:
        raise ValueError("its first line is empty, where the column names should be")
    # pandas pads a short line with empty cells, which would pass for missing values, so count them here.
    with _open_text(path) as text:
        widths = np.fromiter(map(len, csv.reader(text)), np.int64)[1:]
    filled = np.flatnonzero(widths)
    cut = filled[-1:][widths[filled[-1:]] < len(header)]
    ragged = np.setdiff1d(filled[widths[filled] != len(header)], cut)
    if len(ragged):
        raise ValueError(f"line {ragged[0] + 2} has {widths[ragged[0]]} cells, but the header has {len(header)}")
    # Only feature columns are parsed. The rest are the user's, in which 007 is not 7 and NA is not empty.
    places = range(len(header))
    texts = {place: str for place in places if plain(header[place]) not in numeric_columns()}
    with _open_text(path) as text:
        frame = pd.read_csv(text, header=0, names=places, converters=texts, skip_blank_lines=False, low_memory=False)
    frame = frame.set_axis(header, axis=1).set_axis(range(2, len(frame) + 2))
    not_rows = {
        "blank line": widths == 0,
        "repeated header": (frame.iloc[:, -1] == header[-1]).to_numpy(),
        "cut last line": np.isin(np.arange(len(frame)), cut),
    }
    left_out = Counter({reason: int(lines.sum()) for reason, lines in not_rows.items()})
    return Table(frame[~np.any(list(not_rows.values()), axis=0)], str(path), "line", +left_out)
