"""From input files to a file of predictions."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import pandas as pd

from fedsharc.client.detection.detector import Detector
from fedsharc.shared.data.tables import find_files, read_table
from fedsharc.shared.errors import InputError
from fedsharc.shared.spreadsheets import write_csv

_ADDED = ("predicted", "confidence")


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # each input row, in order, with `predicted` and `confidence`
    left_out: Counter[str]  # reason -> lines that were not rows


def detect(detector: Detector, source: Path, out: Path | IO[str]) -> Predictions:
    """Score a file or a folder, and write the result to a .csv or .parquet file, or as CSV to a stream."""
    files = find_files([source])
    if isinstance(out, Path):
        _check_destination(out, files)
    frames, left_out = [], Counter[str]()
    for table in map(read_table, files):
        probabilities = detector.score_table(table)
        if taken := [name for name in _ADDED if name in table.frame.columns]:
            raise InputError(f"{table.source}: already has a column '{taken[0]}'. Rename or remove it.")
        added = detector.classes_[probabilities.argmax(axis=1)], probabilities.max(axis=1)
        frames.append(table.frame.assign(**dict(zip(_ADDED, added, strict=True))))
        left_out += table.left_out
    frame = pd.concat(frames, ignore_index=True)
    if isinstance(out, Path):
        _write_file(frame, out)
    else:
        write_csv(frame, out)
    return Predictions(frame, left_out)


def _check_destination(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: predictions are written as .csv or .parquet. End the name in one of those.")
    if out.exists() and any(out.samefile(file) for file in inputs):
        raise InputError(f"{out}: is one of the input files, and would be overwritten. Choose another --out.")


def _write_file(frame: pd.DataFrame, out: Path) -> None:
    """All or nothing, so that a failure leaves an earlier file of that name whole."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as scratch:
            partial = Path(scratch) / out.name
            if out.suffix.lower() == ".csv":
                write_csv(frame, partial)
            else:
                frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "string")).to_parquet(partial)
            partial.replace(out)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error
