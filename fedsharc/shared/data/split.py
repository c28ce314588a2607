"""Training, validation and test rows, chosen by hash so that equal rows never straddle the split."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fedsharc.shared.data.rows import Rows, uniform_from_hash

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")

MOST_COPIES = 10
_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.125  # of the rest


@dataclass(frozen=True)
class Split:
    train: Rows
    validation: Rows
    test: Rows

    def __getitem__(self, part: Part) -> Rows:
        return getattr(self, part)


def first_copies(rows: Rows) -> np.ndarray:
    """A mask that keeps at most MOST_COPIES of each row with the same values and label."""
    copies = pd.DataFrame({"hash": rows.hashes, "label": rows.labels}).groupby(["hash", "label"]).cumcount()
    return copies.to_numpy() < MOST_COPIES


def assign_parts(rows: Rows, seed: int, with_test: bool = True) -> np.ndarray:
    """Each row's index into PARTS: 70:10:20, or 70:10 when the test rows come from elsewhere."""
    # Two separate draws, so that a site given its training and validation rows in one file parts them as before.
    parts = (uniform_from_hash(rows.hashes, 0, seed) < _VALIDATION_SHARE).astype(int)
    return np.where(with_test & (uniform_from_hash(rows.hashes, 1, seed) < _TEST_SHARE), 2, parts)
