"""Which part each row of a dataset belongs to."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.data.dataset import Dataset
from fedsharc.data.layouts.layout import PART
from fedsharc.data.options import DataOptions
from fedsharc.data.split import MAX_COPIES, PARTS, TEST_SHARE, assign_parts, first_copies, part_shares

TRAIN, VALIDATION, TEST, NO_PART = 0, 1, 2, -1


def part_rows(dataset: Dataset, classes: np.ndarray, options: DataOptions) -> tuple[np.ndarray, Counter[str]]:
    """Each row's part, and why labelled rows have none. Given test rows are taken as they are."""
    own = slice(dataset.first_given_test_row)
    parts = np.full(len(classes), TEST, np.int8)
    test_share = 0 if dataset.test_tables else options.test_share or TEST_SHARE
    if dataset.layout.is_of_devices:
        parts[own] = _parts_in_order(dataset, classes, test_share)
    else:
        parts[own] = assign_parts(dataset.hashes[own], options.split_seed, test_share)
    parts[classes < 0] = NO_PART
    copies = np.flatnonzero(~first_copies(dataset.hashes[own], classes[own]) & (classes[own] >= 0))
    parts[copies] = NO_PART
    kept_out = is_labelled(dataset, options.leave_out) & (parts != TEST) & (parts != NO_PART)
    parts[kept_out] = NO_PART
    reasons = {
        f"copy of a row beyond {MAX_COPIES}": len(copies),
        f"kept out of training as {', '.join(options.leave_out)}": int(kept_out.sum()),
    }
    return parts, Counter(reasons)


def _parts_in_order(dataset: Dataset, classes: np.ndarray, test_share: float) -> np.ndarray:
    """Neighbouring device rows are alike. They name their part, or else each class's last in a table are held out."""
    found, borders = list[np.ndarray](), part_shares(test_share).cumsum()[:-1]
    for table in dataset.tables[: len(dataset.tables) - dataset.test_tables]:
        if table.has(PART):
            found.append(
                table.coded(PART, lambda texts: [PARTS.index(text) if text in PARTS else NO_PART for text in texts])
            )
            continue
        own, parts = classes[sum(map(len, found)) :][: table.rows], np.zeros(table.rows, np.int16)
        for label in np.unique(own):
            count = int((own == label).sum())
            parts[own == label] = np.searchsorted(borders, (np.arange(count) + 0.5) / count)
        found.append(parts)
    return np.concatenate(found)


def check_training_rows(dataset: Dataset, parts: np.ndarray) -> None:
    if not (parts == TRAIN).any():
        raise InputError(f"{dataset.tables[0].title}: leaves no training rows. Give more rows, or leave fewer out.")


def is_labelled(dataset: Dataset, names: Sequence[str]) -> np.ndarray:
    """A mask of the rows with one of these categories or fine labels."""
    found = set(dataset.layout.find_labels(names))
    matching = [not found.isdisjoint(pair) for pair in dataset.layout.class_of_label("category").items()]
    return np.append(matching, False)[dataset.labels]


def count_overlap(hashes: np.ndarray, parts: np.ndarray) -> int:
    """Test rows that equal a training or validation row."""
    seen, tested = np.sort(hashes[(parts != TEST) & (parts != NO_PART)]), np.sort(hashes[parts == TEST])
    return int(len(seen) and (seen[np.searchsorted(seen, tested).clip(max=len(seen) - 1)] == tested).sum())
