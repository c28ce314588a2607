"""A table that has been read: runs of rows in columns, kept in memory or in files that are mapped on demand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.readers.columns import as_texts, narrow
from fedsharc.data.readers.faults import Fault, joined
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.tables import Piece


@dataclass(frozen=True)
class Segment:
    """Numbers are float32 and texts are dictionaries, under their columns' plain names."""

    rows: int
    contents: pa.RecordBatch | Path
    left_out: Mapping[str, int] = field(default_factory=dict)  # reason -> lines that were not rows
    infinite: Mapping[str, int] = field(default_factory=dict)  # column -> cells that are now NaN
    faults: Mapping[str, Fault] = field(default_factory=dict)

    def open(self) -> pa.RecordBatch:
        """The mapping ends with the batch, so a pass over all segments holds only one in memory."""
        if isinstance(self.contents, Path):
            return pa.ipc.open_file(pa.memory_map(str(self.contents))).get_batch(0)
        return self.contents


@dataclass(frozen=True)
class StoredTable:
    title: str
    segments: Sequence[Segment]
    folder: Path | None = None  # in the cache

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    @property
    def left_out(self) -> Counter[str]:
        return sum((Counter(segment.left_out) for segment in self.segments), Counter())

    @property
    def faults(self) -> dict[str, Fault]:
        return joined(segment.faults for segment in self.segments)

    def has(self, column: str) -> bool:
        return plain(column) in self.segments[0].open().schema.names

    def texts(self, column: str) -> Iterator[tuple[list[str], np.ndarray]]:
        """For each segment, the column's distinct texts and each row's index into them."""
        for segment in self.segments:
            cells = as_texts(segment.open()[plain(column)])
            yield cells.dictionary.to_pylist(), cells.indices.to_numpy()

    def coded(self, column: str, code: Callable[[list[str]], Sequence[int]]) -> np.ndarray:
        """int16: for each row, what `code` makes of its text."""
        return np.concatenate([np.array(code(texts), np.int16)[indices] for texts, indices in self.texts(column)])


def parse_segment(piece: Piece, numbers: Sequence[str], file: Path | None) -> Segment:
    chunk, columns, infinite = piece.parse(), {}, {}
    for name, column in zip(chunk.batch.schema.names, chunk.batch.columns, strict=True):
        if name in numbers:
            columns[plain(name)], infinite[plain(name)] = narrow(column)
        else:
            columns[plain(name)] = as_texts(column)
    batch = pa.record_batch(columns)
    if file:
        with pa.ipc.new_file(str(file), batch.schema) as writer:
            writer.write_batch(batch)
    faults = {plain(name): fault for name, fault in chunk.faults.items()}
    return Segment(len(batch), file or batch, dict(chunk.left_out), dict(+Counter(infinite)), faults)
