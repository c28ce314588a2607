"""From input files to a file of predictions."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pandas as pd

from fedsharc.client.detection.detector import Detector
from fedsharc.shared.data.layout import plain
from fedsharc.shared.data.tables import find_files, read_table
from fedsharc.shared.errors import InputError
from fedsharc.shared.spreadsheets import write_csv


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # each input row, in order, with `predicted` and `confidence`
    left_out: Counter[str]  # reason -> lines that were not rows
    incomplete: int  # rows that lack some of the model's features
    empty: int  # rows that lack all of them, and have no prediction


def detect(detector: Detector, source: Path, out: Path | IO[str]) -> Predictions:
    """Score a file or a folder, and write the result to a .csv or .parquet file, or as CSV to a stream."""
    files = find_files([source])
    if isinstance(out, Path):
        _check_destination(out, files)
    frames, left_out, missing_shares, spellings = [], Counter[str](), [], dict[str, str]()
    for table in map(read_table, files):
        values = detector.feature_values(table)
        probabilities, missing_share = detector.score(values), np.isnan(values).mean(axis=1)
        added = {
            **({"source_file": Path(table.source).relative_to(source).as_posix()} if source.is_dir() else {}),
            "predicted": np.where(missing_share < 1, detector.classes_[probabilities.argmax(axis=1)], np.array(None)),
            "confidence": np.where(missing_share < 1, probabilities.max(axis=1), np.nan),
        }
        # Files that spell a column differently still fill one column.
        frame = table.frame.rename(columns={name: spellings.get(plain(name), name) for name in table.frame.columns})
        spellings |= {plain(name): name for name in frame.columns}
        names = pd.Index([*frame.columns, *added])
        if names.has_duplicates:
            raise InputError(
                f"{table.source}: the output would have two columns '{names[names.duplicated()][0]}'. Rename one."
            )
        frames.append(frame.assign(**added))
        missing_shares.append(missing_share)
        left_out += table.left_out
    frame, missing_share = pd.concat(frames, ignore_index=True), np.concatenate(missing_shares)
    if isinstance(out, Path):
        _write_file(frame, out)
    else:
        write_csv(frame, out)
    empty = int((missing_share == 1).sum())
    return Predictions(frame, left_out, incomplete=int(np.count_nonzero(missing_share)) - empty, empty=empty)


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
