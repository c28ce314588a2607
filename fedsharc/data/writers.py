"""Rows to a .csv or .parquet file, or as CSV to a stream.

In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are untouched.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fedsharc.core.atomic import replacing
from fedsharc.core.deferred import pa, pa_csv, pc, pq
from fedsharc.core.errors import InputError, writing
from fedsharc.core.parallel import map_in_order
from fedsharc.data.readers.columns import as_texts

_GROUP_ROWS = 2**15
_MAX_BATCHES = 1000
if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+-]?((\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)?$"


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
    with pq.ParquetWriter(file, schema, use_dictionary=texts, write_statistics=False) as writer:
        waiting: list[pa.RecordBatch] = []
        for batch in batches:
            waiting.append(batch)
            # The writer remembers each row group until the end, so they must not be many.
            if len(waiting) == _MAX_BATCHES or sum(map(len, waiting)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting = []
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))


def write_csv(frame: pd.DataFrame, out: Path) -> None:
    frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "string"))
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with out.open("wb") as file:
        write_batches(table.to_batches(), table.schema, file)


def write_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, out: IO[bytes]) -> None:
    names = _as_text(pa.array(schema.names, pa.string())).to_pylist()
    kinds = [kind if pa.types.is_primitive(kind) else pa.string() for kind in schema.types]
    written = pa.schema(zip(names, kinds, strict=True))

    def formatted(batch: pa.RecordBatch) -> pa.Buffer:
        columns = [cells if pa.types.is_primitive(cells.type) else _as_text(cells) for cells in batch.columns]
        pa_csv.write_csv(
            pa.record_batch(columns, schema=written),
            text := pa.BufferOutputStream(),
            pa_csv.WriteOptions(include_header=False),
        )
        return text.getvalue()

    pa_csv.write_csv(written.empty_table(), out)
    for text in map_in_order(formatted, batches):
        out.write(text)


def _as_text(cells: pa.Array) -> pa.Array:
    coded = as_texts(cells)
    texts = coded.dictionary
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS))
    safe = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    return pc.if_else(pc.equal(safe, ""), pa.scalar(None, pa.string()), safe).take(coded.indices)
