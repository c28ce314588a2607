"""Input rows with what the model makes of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.readers.names import plain
from fedsharc.detection.detector import Detector


@dataclass(frozen=True)
class Scored:
    detector: Detector  # a sensor may take up another between two batches
    make_rows: Callable[[], pa.RecordBatch]  # incidents need none, and a light sensor has no Arrow
    values: np.ndarray  # float32 [rows, the model's features]: what the model saw
    probabilities: np.ndarray
    labels: pa.Array | None = None
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows
    garbled: int = 0  # cells with bytes that are not UTF-8

    @cached_property
    def rows(self) -> pa.RecordBatch:
        return self.make_rows()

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
    notes: list[str]

    @property
    def schema(self) -> pa.Schema:
        """It has a column for each of any batch's."""

    def __iter__(self) -> Iterator[Scored]: ...
