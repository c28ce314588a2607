"""CSV files that are safe to open in a spreadsheet.

Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are untouched.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fedsharc.core.parallel import map_in_order
from fedsharc.data.columns import as_texts

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+-]?((\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)?$"
_ROWS_ONLY = csv.WriteOptions(include_header=False)


def write_csv(frame: "pd.DataFrame", out: Path) -> None:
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
        csv.write_csv(pa.record_batch(columns, schema=written), text := pa.BufferOutputStream(), _ROWS_ONLY)
        return text.getvalue()

    csv.write_csv(written.empty_table(), out)
    for text in map_in_order(formatted, batches):
        out.write(text)


def _as_text(cells: pa.Array) -> pa.Array:
    coded = as_texts(cells)
    texts = coded.dictionary
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS))
    safe = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    return pc.if_else(pc.equal(safe, ""), pa.scalar(None, pa.string()), safe).take(coded.indices)
