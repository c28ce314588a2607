"""Training, validation and test rows, chosen by hash so that equal rows never straddle the split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.data.row_draws import uniform_from_hash

Part = Literal["train", "validation", "test", "monitored"]  # the last: see `Split.monitored`
PARTS: tuple[Part, ...] = ("train", "validation", "test")

MAX_COPIES = 10
TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.125  # of the rest
_CAP_SALT = 5


@dataclass(frozen=True)
class Rows:
    values: np.ndarray  # float32 [rows, columns]; NaN where missing, and a code in a categorical column
    labels: np.ndarray  # int64 [rows]: indices into the task's classes
    hashes: np.ndarray  # uint64 [rows]: equal for rows with equal values

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray | slice) -> Rows:
        return Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)))


@dataclass(frozen=True)
class Cap:
    """One keep-rate for each class, the same at every site, so that the cap does not change who holds what."""

    keep_rates: np.ndarray
    seed: int

    @classmethod
    def at(cls, most_rows: int, class_rows: np.ndarray, seed: int) -> Cap:
        """`class_rows` are the pooled training rows. A `most_rows` of 0 keeps all."""
        return cls(np.minimum((most_rows or np.inf) / np.maximum(class_rows, 1), 1), seed)

    def keeps(self, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return uniform_from_hash(hashes, _CAP_SALT, self.seed) < self.keep_rates[labels]

    def notes(self, classes: Sequence[str], most_rows: int) -> list[str]:
        """For the user, if it sets any rows aside."""
        rates = zip(classes, self.keep_rates, strict=True)
        kept = [f"{100 * rate:.3g}% of {name}" for name, rate in rates if rate < 1]
        note = (
            f"Training rows are capped at about {most_rows:,} for each class, which keeps {', '.join(kept)}. "
            "The probabilities are corrected for it, and all test rows are scored. --class-cap 0 keeps all."
        )
        return [note] * bool(kept)


@dataclass(frozen=True)
class Split:
    train: Rows  # those that the cap kept
    validation: Rows
    test: Rows
    cap: Cap | None = None
    set_aside: np.ndarray | int = 0  # training rows of each class that the cap did not keep

    def __getitem__(self, part: Part) -> Rows:
        return getattr(self, part)

    @cached_property
    def monitored(self) -> Rows:
        """The validation rows that are scored in every round: those that have the training rows' class mix."""
        rows = self.validation
        return rows.take(self.cap.keeps(rows.hashes, rows.labels)) if self.cap else rows


def first_copies(hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask that keeps at most MAX_COPIES of each row with the same values and label."""
    # Grouping is slow, so a sort first finds the few rows that could be past the limit.
    ordered = np.sort(hashes)
    common = np.unique(ordered[MAX_COPIES:][ordered[MAX_COPIES:] == ordered[:-MAX_COPIES]])
    places = np.flatnonzero(pd.Index(common).get_indexer(hashes) >= 0) if len(common) else np.empty(0, int)
    copies = pd.DataFrame({"hash": hashes[places], "label": labels[places]}).groupby(["hash", "label"], sort=False)
    kept = np.ones(len(hashes), bool)
    kept[places] = copies.cumcount() < MAX_COPIES
    return kept


def part_shares(test_share: float) -> np.ndarray:
    """Of each of PARTS."""
    return np.array([(1 - test_share) * (1 - _VALIDATION_SHARE), (1 - test_share) * _VALIDATION_SHARE, test_share])


def assign_parts(hashes: np.ndarray, seed: int, test_share: float = TEST_SHARE) -> np.ndarray:
    """int8: each row's index into PARTS: 70:10:20 by default. A share of 0 is for test rows from elsewhere."""
    # Two separate draws, so that a site given its training and validation rows in one file parts them as before.
    parts = (uniform_from_hash(hashes, 0, seed) < _VALIDATION_SHARE).astype(np.int8)
    if test_share:
        parts[uniform_from_hash(hashes, 1, seed) < test_share] = 2
    return parts
