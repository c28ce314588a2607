"""A table of any format, read a chunk at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_COLUMNS
from fedsharc.data.readers.columns import as_texts
from fedsharc.data.readers.faults import LINES, Fault, described, raise_all
from fedsharc.data.readers.names import plain, unique_names
from fedsharc.data.readers.notation import Notation, is_word
from fedsharc.data.readers.sources import Source


@dataclass(frozen=True)
class Chunk:
    """Columns asked for as numbers are float64. The others are text, or of the type that the file gives them."""

    batch: pa.RecordBatch
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows
    faults: dict[str, Fault] = field(default_factory=dict)  # by column. A cell that is no number is null

    def checked(self, title: str, columns: Collection[str] | None = None) -> pa.RecordBatch:
        """Raises InputError for the faults in its lines and in those columns, by default in all."""
        faults = [fault for name, fault in self.faults.items() if columns is None or name in (LINES, *columns)]
        raise_all(described(title, faults))
        return self.batch


@dataclass(frozen=True)
class Piece:
    """A chunk that is still to be parsed, which any thread may do."""

    parse: Callable[[], Chunk]
    share: float  # of the table


class Table(ABC):
    is_synthetic = False
    piece_scale = 1.0  # of the usual size, which suits a read that keeps its rows

    def __init__(self, title: str, header: Sequence[str], first_rows: list[list[str]], source: Source | None) -> None:
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{title}: has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Drop some.")
        self.title = title  # for messages
        self.names = unique_names(header)
        self.first_rows = first_rows  # as text
        self.source = source

    @abstractmethod
    def pieces(self, numbers: Collection[str], others: Collection[str]) -> Iterator[Piece]:
        """Those of `names`, in the table's order. Even a table without rows has one piece."""

    def type_of(self, name: str, as_number: bool) -> pa.DataType:
        """The type that holds the column's cells without loss."""
        return pa.float64() if as_number else pa.string()

    @property
    def numbered(self) -> list[str]:
        """The columns of a table that has no header, or that pandas numbered. Else empty."""
        names = [name for name in self.names if name != "Unnamed: 0"]
        return names if names == [str(place) for place in range(len(names))] else []

    def renamed(self, new_names: Mapping[str, str]) -> Self:
        table = copy(self)
        table.names = tuple(new_names.get(name, name) for name in self.names)
        return table

    def find(self, name: str) -> str | None:
        """What the column is called here, whatever its case and spacing."""
        return _by_plain_name(self.names).get(plain(name))

    def first_cells(self, name: str) -> list[str]:
        place = self.names.index(name)
        return [row[place] for row in self.first_rows]

    def parse_numbers(
        self, batch: pa.RecordBatch, numbers: Collection[str], notation: Notation, where: Callable[[int], str]
    ) -> Chunk:
        """Turns those columns into float64. `where` names the place of the row with that index."""
        columns, faults = dict(zip(batch.schema.names, batch.columns, strict=True)), dict[str, Fault]()
        for name in numbers:
            columns[name], fault = _as_numbers(name, columns[name], notation, where)
            faults |= {name: fault} if fault else {}
        return Chunk(pa.record_batch(columns), faults=faults)


def _as_numbers(
    name: str, column: pa.Array, notation: Notation, where: Callable[[int], str]
) -> tuple[pa.Array, Fault | None]:
    if is_numeric(column.type):
        return column.cast(pa.float64(), safe=False), None
    texts = as_texts(column)
    with suppress(pa.ArrowInvalid):
        if notation.decimal == ".":
            return texts.dictionary.cast(pa.float64()).take(texts.indices), None
    indices, fault = texts.indices.to_numpy(), None
    values, counts = np.full(len(texts.dictionary), np.nan), np.bincount(indices, minlength=len(texts.dictionary))
    for index, (cell, cells) in enumerate(zip(texts.dictionary.to_pylist(), counts.tolist(), strict=True)):
        try:
            values[index] = notation.number(cell) if cells else np.nan
        except ValueError as error:
            first = (
                ""
                if fault
                else f"{where(int(np.argmax(indices == index)))}: '{cell[:60]}' in column '{name.strip()}' {error}"
            )
            found = Fault(first, cells, cells * is_word(cell), [cell[:60]])
            fault = fault.plus(found) if fault else found
    return pa.array(values[indices], from_pandas=True), fault


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


@lru_cache(maxsize=16)
def _by_plain_name(names: tuple[str, ...]) -> dict[str, str]:
    return {plain(name): name for name in names}
