"""A table of any format, read a chunk at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import pyarrow as pa

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_COLUMNS
from fedsharc.data.readers.names import plain, unique_names
from fedsharc.data.readers.notation import Notation
from fedsharc.data.readers.sources import Source


@dataclass(frozen=True)
class Chunk:
    """Columns asked for as numbers are float64. The others are text, or of the type that the file gives them."""

    batch: pa.RecordBatch
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows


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
        self, name: str, cells: Sequence[str], notation: Notation, where: Callable[[int], str]
    ) -> pa.Array:
        """`where` names the place of the cell with that index."""
        numbers = {}
        for cell in dict.fromkeys(cells):
            try:
                numbers[cell] = notation.number(cell)
            except ValueError as error:
                raise InputError(
                    f"{self.title}, {where(cells.index(cell))}: '{cell[:60]}' in column '{name.strip()}' {error}."
                ) from error
        return pa.array([numbers[cell] for cell in cells], pa.float64(), from_pandas=True)


@lru_cache(maxsize=16)
def _by_plain_name(names: tuple[str, ...]) -> dict[str, str]:
    return {plain(name): name for name in names}
