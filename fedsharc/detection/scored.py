"""Input rows with what the model makes of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from fedsharc.data.readers.names import plain


@dataclass(frozen=True)
class Scored:
    rows: pa.RecordBatch
    values: np.ndarray  # float32 [rows, the model's features]: what the model saw
    probabilities: np.ndarray
    labels: pa.Array | None = None
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows

    @property
    def is_empty(self) -> np.ndarray:
        """Rows that have none of the model's features get no prediction."""
        return np.isnan(self.values).all(axis=1)

    def column(self, *names: str) -> pa.Array | None:
        """The first of these that the rows have, however they spell it."""
        own = dict(zip(map(plain, self.rows.schema.names), self.rows.columns, strict=True))
        return next((own[plain(name)] for name in names if plain(name) in own), None)


class Traffic(Protocol):
    """Tables or a capture. Going through it scores it, in order."""

    title: str
    files: list[Path]
    schema: pa.Schema  # has a column for each of any batch's
    notes: list[str]

    def __iter__(self) -> Iterator[Scored]: ...
