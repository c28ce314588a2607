"""From the user's tables to each row's part and site: read, split, then deal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedsharc.shared.data.dataset import Dataset
from fedsharc.shared.data.split import MOST_COPIES, Cap, assign_parts, first_copies
from fedsharc.shared.errors import InputError
from fedsharc.shared.progress import Progress
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.simulations.given_sites import sites_as_given
from fedsharc.simulations.inputs import read_inputs
from fedsharc.simulations.partitions import deal
from fedsharc.simulations.poisoning import choose_attackers

TRAIN, TEST, NO_PART = 0, 2, -1


@dataclass(frozen=True)
class Assignment:
    """Each array has an element for every row of the dataset."""

    dataset: Dataset
    classes: np.ndarray  # int16: indices into the task's classes
    parts: np.ndarray  # int8: indices into PARTS, or NO_PART
    sites: np.ndarray  # int16: indices into `names`, where the row has a part
    names: list[str]
    cap: Cap | None  # None where it would keep every row
    origin: Origin


def assign(
    settings: Settings,
    data: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    progress: Progress | None = None,
) -> Assignment:
    """The frames, where given, take the place of the settings' paths. With neither, traffic is synthetic."""
    dataset = read_inputs(settings, data, test, progress)
    classes, class_names = dataset.classes(settings.task), dataset.layout.classes(settings.task)
    parts, left_out = _split(dataset, classes, settings)
    sites, has_part = np.zeros(len(parts), np.int16), parts != NO_PART
    if settings.partition in ("files", "column"):
        names, sites[has_part] = sites_as_given(dataset, classes, parts, settings)
    else:
        names = [f"site-{index + 1:0{len(str(settings.sites))}}" for index in range(settings.sites)]
        sites[has_part] = deal(_strata(dataset, classes, settings, has_part), parts[has_part], settings)
    class_rows = np.bincount(classes[parts == TRAIN], minlength=len(class_names))
    cap = Cap.at(settings.class_cap, class_rows, settings.split_seed)
    flipping, scaling = choose_attackers(names, settings)
    origin = Origin(
        synthetic=not settings.data,
        files=[Path(path).name for path in settings.data],
        test_files=[Path(path).name for path in settings.test],
        left_out=dataset.left_out + left_out,
        test_rows_in_training=_overlap(dataset.hashes, parts) if dataset.test_tables else None,
        dropped=dataset.dropped,
        flipping_sites=flipping,
        scaling_sites=scaling,
        notes=[*dataset.notes, *_on_cap(cap, class_names, settings)],
    )
    return Assignment(dataset, classes, parts, sites, names, cap if cap.keep_rates.min() < 1 else None, origin)


def _split(dataset: Dataset, classes: np.ndarray, settings: Settings) -> tuple[np.ndarray, Counter[str]]:
    """Each row's part, and why labelled rows have none. Given test rows are taken as they are."""
    own = slice(dataset.first_given_test_row)
    parts = np.full(len(classes), TEST, np.int8)
    parts[own] = assign_parts(dataset.hashes[own], settings.split_seed, with_test=not dataset.test_tables)
    parts[classes < 0] = NO_PART
    copies = np.flatnonzero(~first_copies(dataset.hashes[own], classes[own]) & (classes[own] >= 0))
    parts[copies] = NO_PART
    kept_out = _is_left_out(dataset, settings.leave_out) & (parts != TEST) & (parts != NO_PART)
    parts[kept_out] = NO_PART
    if not (parts == TRAIN).any():
        raise InputError(f"{dataset.tables[0].title}: leaves no training rows. Give more rows, or leave fewer out.")
    reasons = {
        f"copy of a row beyond {MOST_COPIES}": len(copies),
        f"kept out of training as {', '.join(settings.leave_out)}": int(kept_out.sum()),
    }
    return parts, Counter(reasons)


def _is_left_out(dataset: Dataset, names: Sequence[str]) -> np.ndarray:
    layout, chosen = dataset.layout, np.zeros(len(dataset.labels), bool)
    for name, found in zip(names, layout.find_labels(names), strict=True):
        matching = [found in pair for pair in layout.class_of_label("category").items()]
        if not (rows := np.append(matching, False)[dataset.labels]).any():
            held = sorted(layout.label_names[index] for index in np.unique(dataset.labels) if index >= 0)
            raise InputError(f"leave_out: no row is labelled {name}. Choose from {', '.join(held)}.")
        chosen |= rows
    return chosen


def _strata(dataset: Dataset, classes: np.ndarray, settings: Settings, chosen: np.ndarray) -> np.ndarray:
    """What a partition spreads: the classes, or under label skew the categories or the fine labels."""
    if settings.partition in ("iid", "quantity"):
        return classes[chosen]
    strata = dataset.classes(settings.skew_by)[chosen]
    if (strata < 0).any():
        raise InputError('skew_by: the rows are labelled by category, not by attack. Set skew_by = "category".')
    return strata


def _overlap(hashes: np.ndarray, parts: np.ndarray) -> int:
    """Test rows that equal a training or validation row."""
    seen, tested = np.sort(hashes[(parts != TEST) & (parts != NO_PART)]), np.sort(hashes[parts == TEST])
    return int((seen[np.searchsorted(seen, tested).clip(max=len(seen) - 1)] == tested).sum())


def _on_cap(cap: Cap, classes: Sequence[str], settings: Settings) -> list[str]:
    kept = [f"{100 * rate:.3g}% of {name}" for name, rate in zip(classes, cap.keep_rates, strict=True) if rate < 1]
    note = (
        f"Training rows are capped at about {settings.class_cap:,} for each class, which keeps {', '.join(kept)}. "
        "The probabilities are corrected for it, and all test rows are scored. --class-cap 0 keeps all."
    )
    return [note] * bool(kept)
