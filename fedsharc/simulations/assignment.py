"""From the user's tables to each row's part and site: read, split, then deal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.progress import Progress
from fedsharc.data.dataset import Dataset
from fedsharc.data.parts import NO_PART, TEST, TRAIN, check_training_rows, count_overlap, is_labelled, part_rows
from fedsharc.data.row_hashes import fingerprint_rows
from fedsharc.data.split import Cap
from fedsharc.data.train_test import Frames, check_labels
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.simulations.attackers import choose_attackers
from fedsharc.simulations.inputs import read_inputs
from fedsharc.simulations.partitions import deal, numbered_sites, sites_as_given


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

    def fingerprint(self) -> str:
        return fingerprint_rows(self.dataset.hashes, self.classes, self.parts, self.sites)


def assign(
    settings: Settings,
    data: Frames | None = None,
    test: Frames | None = None,
    progress: Progress | None = None,
) -> Assignment:
    """The frames, where given, take the place of the settings' paths. With neither, traffic is synthetic."""
    return assign_rows(read_inputs(settings, data, test, progress), settings)


def assign_rows(dataset: Dataset, settings: Settings, given_parts: np.ndarray | None = None) -> Assignment:
    classes, class_names = dataset.classes(settings.task), dataset.layout.classes(settings.task)
    if settings.is_private and dataset.is_guessed:
        raise InputError(
            "epsilon: this table's columns or labels were worked out from its rows, which is not private. Write a "
            "layout that lists them, starting from `fedsharc inspect --save-layout`, and give it with --layout."
        )
    _check_left_out(dataset, settings.leave_out)
    check_labels(dataset, settings.data_options, must_be_listed=settings.is_private)
    parts, left_out = part_rows(dataset, classes, settings.data_options)
    parts = parts if given_parts is None else given_parts
    check_training_rows(dataset, parts)
    sites, has_part = np.zeros(len(parts), np.int16), parts != NO_PART
    if settings.partition in ("files", "folders", "column"):
        names, sites[has_part] = sites_as_given(dataset, classes, parts, settings)
    else:
        names = numbered_sites(settings.sites)
        kept_out = np.unique(_strata(dataset, classes, settings, is_labelled(dataset, settings.leave_out))).tolist()
        sites[has_part] = deal(_strata(dataset, classes, settings, has_part), parts[has_part], settings, kept_out)
    class_rows = np.bincount(classes[parts == TRAIN], minlength=len(class_names))
    cap = Cap.at(settings.class_cap, class_rows, settings.split_seed)
    flipping, scaling = choose_attackers(names, settings)
    origin = Origin(
        synthetic=dataset.synthetic,
        injected=dataset.injected,
        files=[Path(path).name for path in settings.data],
        test_files=[Path(path).name for path in settings.test],
        has_test_files=bool(dataset.test_tables),
        left_out=dataset.left_out + left_out,
        test_rows_in_training=count_overlap(dataset.hashes, parts) if dataset.test_tables else None,
        dropped=dataset.dropped,
        test_classes=[class_names[index] for index in np.flatnonzero(np.bincount(classes[parts == TEST]))],
        flipping_sites=flipping,
        scaling_sites=scaling,
        notes=[*dataset.notes, *cap.notes(class_names, settings.class_cap)],
    )
    return Assignment(dataset, classes, parts, sites, names, cap if cap.keep_rates.min() < 1 else None, origin)


def _check_left_out(dataset: Dataset, names: Sequence[str]) -> None:
    for name in names:
        if not is_labelled(dataset, [name]).any():
            held = sorted(dataset.layout.label_names[index] for index in np.unique(dataset.labels) if index >= 0)
            raise InputError(f"leave_out: no row is labelled {name}. Choose from {', '.join(held)}.")


def _strata(dataset: Dataset, classes: np.ndarray, settings: Settings, chosen: np.ndarray) -> np.ndarray:
    """What a partition spreads: the classes, or under label skew the categories or the fine labels."""
    if settings.partition in ("iid", "quantity"):
        return classes[chosen]
    strata = dataset.classes(settings.skew_by)[chosen]
    if (strata < 0).any():
        raise InputError('skew_by: the rows are labelled by category, not by attack. Set skew_by = "category".')
    return strata
