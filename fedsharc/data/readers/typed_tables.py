"""Tables whose columns already have types: Parquet files, JSON lines and DataFrames."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fedsharc.core.deferred import pa, pa_json, pq
from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.data.readers.notation import Notation
from fedsharc.data.readers.sources import Source, check_expansion
from fedsharc.data.readers.tables import Chunk, Piece, Table, is_numeric

if TYPE_CHECKING:
    import pandas as pd

SYNTHETIC = b"fedsharc.synthetic"  # a key in the metadata of a Parquet file of made-up rows
_CHUNK_ROWS = 2**16
_FIRST_ROWS = 500


class _TypedTable(Table):
    def __init__(self, title: str, schema: pa.Schema, rows: int, source: Source | None) -> None:
        if rows > MAX_ROWS:
            raise InputError(f"{title}: has {rows:,} rows, and the limit is {MAX_ROWS:,}. Give fewer.")
        # What pandas stores of an index that has no name is not the user's column.
        self._places = [place for place, name in enumerate(schema.names) if not name.startswith("__index_level_")]
        self._schema, self._rows, self.is_synthetic = schema, rows, SYNTHETIC in (schema.metadata or {})
        super().__init__(title, [schema.names[place] for place in self._places], [], source)
        for batch in self._batches(_FIRST_ROWS, self._places):
            self.first_rows = [list(row) for row in zip(*map(_cells, batch.columns), strict=True)]
            break
        self._notation = Notation.shown_by((cell for row in self.first_rows for cell in row), default=".")

    @abstractmethod
    def _batches(self, rows: int, places: Sequence[int]) -> Iterator[pa.RecordBatch]: ...

    def type_of(self, name: str, as_number: bool) -> pa.DataType:
        kind = self._schema.types[self._places[self.names.index(name)]]
        return pa.float64() if as_number and not is_numeric(kind) else kind

    def pieces(self, numbers: Collection[str], others: Collection[str]) -> Iterator[Piece]:
        wanted = {
            name: place for name, place in zip(self.names, self._places, strict=True) if name in {*numbers, *others}
        }
        places, start = list(wanted.values()), 0
        empty = pa.RecordBatch.from_pylist([], self._schema).select(places)
        for batch in self._batches(int(_CHUNK_ROWS * self.piece_scale), places) if self._rows else [empty]:
            parse = partial(self._parse, batch.rename_columns(list(wanted)), numbers, start)
            yield Piece(parse, len(batch) / self._rows if self._rows else 1.0)
            start += len(batch)

    def _parse(self, batch: pa.RecordBatch, numbers: Collection[str], start: int) -> Chunk:
        return self.parse_numbers(batch, numbers, self._notation, lambda row: f"row {start + row + 1}")


class ParquetTable(_TypedTable):
    def __init__(self, source: Source) -> None:
        self._source = source
        with source.open() as (stream, _):
            file = pq.ParquetFile(stream)
        super().__init__(str(source.path), file.schema_arrow, file.metadata.num_rows, source)

    def _batches(self, rows: int, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        with self._source.open() as (stream, _):
            # Without a buffer, Arrow holds a whole row group, which may be the whole file.
            file = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            for batch in file.iter_batches(rows, use_threads=False):
                yield batch.select(places)


class JsonTable(_TypedTable):
    """An object on each line, as Zeek can write. It is read whole, since any line may bring a new column."""

    def __init__(self, source: Source) -> None:
        with source.open() as (stream, _):
            text = bytearray()
            while block := stream.read(2**24):
                text += block
                check_expansion(source.path, source.size, len(text))
            self._table = pa_json.read_json(pa.BufferReader(text))
        super().__init__(str(source.path), self._table.schema, len(self._table), source)

    def _batches(self, rows: int, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        return iter(self._table.select(places).to_batches(rows))


class FrameTable(_TypedTable):
    def __init__(self, frame: pd.DataFrame, title: str = "the DataFrame") -> None:
        columns = [_to_arrow(cells) for _, cells in frame.items()]
        self._table = pa.table(columns, names=list(map(str, frame.columns)))
        super().__init__(title, self._table.schema, len(frame), None)

    def _batches(self, rows: int, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        return iter(self._table.select(places).to_batches(rows))


def _to_arrow(cells: pd.Series) -> pa.Array:
    # A column of objects may mix numbers and text, which Arrow does not allow.
    return pa.array(cells.astype("string") if cells.dtype == object else cells, from_pandas=True)


def _cells(column: pa.Array) -> list[str]:
    return ["" if cell is None else str(cell) for cell in column.to_pylist()]
