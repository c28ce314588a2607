"""Labelled rows as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Rows:
    values: np.ndarray  # float32 [rows, columns]; NaN where missing, and a code in a categorical column
    labels: np.ndarray  # int64 [rows]: indices into the task's classes
    hashes: np.ndarray  # uint64 [rows]: equal for rows with equal values

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)))
