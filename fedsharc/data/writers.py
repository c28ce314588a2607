"""Batches of rows to a .csv or .parquet file, or as CSV to a stream."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from fedsharc.core.atomic import replacing, writing
from fedsharc.core.errors import InputError
from fedsharc.data.spreadsheets import write_batches

_GROUP_ROWS = 2**15
_MAX_BATCHES = 1000


def check_not_an_input(out: Path, inputs: Iterable[object]) -> None:
    if out.exists() and any(isinstance(file, Path) and file.exists() and out.samefile(file) for file in inputs):
        raise InputError(f"{out}: is one of the input files, and would be overwritten. Choose another --out.")


def write_table(batches: Iterable[pa.RecordBatch], schema: pa.Schema, out: Path | IO[bytes]) -> None:
    """A file is written whole or not at all, so that a failure leaves an earlier one of that name as it was."""
    if not isinstance(out, Path):
        return write_batches(batches, schema, out)
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: rows are written as .csv or .parquet. End the name in one of those.")
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out, mode=0o666) as file:
            (write_batches if out.suffix.lower() == ".csv" else _write_parquet)(batches, schema, file)
    return None


def _write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: IO[bytes]) -> None:
    # Dictionaries of measurements take longer to build than the rows take to score.
    texts = [column.name for column in schema if not pa.types.is_floating(column.type)]
    with ParquetWriter(file, schema, use_dictionary=texts, write_statistics=False) as writer:
        waiting: list[pa.RecordBatch] = []
        for batch in batches:
            waiting.append(batch)
            # The writer remembers each row group until the end, so they must not be many.
            if len(waiting) == _MAX_BATCHES or sum(map(len, waiting)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting = []
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))
