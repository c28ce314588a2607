"""A real site's files, read and split as a run's configuration says."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from fedsharc.client.secret_sample import SecretSample, in_tiny_classes
from fedsharc.client.site_files import SiteFiles
from fedsharc.core.errors import InputError
from fedsharc.core.records import Arrays
from fedsharc.data.dataset import Dataset
from fedsharc.data.options import DataOptions
from fedsharc.data.parts import NO_PART, TRAIN, check_training_rows, count_overlap, is_labelled, part_rows
from fedsharc.data.row_groups import fetch_groups
from fedsharc.data.row_hashes import fingerprint_rows
from fedsharc.data.split import PARTS, Cap, Rows, Split
from fedsharc.data.train_test import check_labels
from fedsharc.shared.inputs import read_rows

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnRows:
    """Each array has an element for every row. The values are fetched only once the cap is known."""

    dataset: Dataset
    class_names: tuple[str, ...]
    classes: np.ndarray
    parts: np.ndarray
    lines_left_out: dict[str, int]  # by reason

    @classmethod
    def read(cls, files: SiteFiles, options: DataOptions, fewest_rows: int = 0, is_lenient: bool = False) -> "OwnRows":
        """If lenient, rows that do not suit the settings are left out and logged, since failing would tell of them."""
        dataset = read_rows(replace(options, **dict(files)))
        if dataset.is_guessed:
            raise InputError(
                f"{dataset.tables[0].title}: its columns or labels would be worked out from its rows, so they could "
                "differ between sites and tell what this one holds. Write a layout that lists them, starting from "
                "`fedsharc inspect --save-layout`, and give the same file to every site as `layout`."
                + "".join(f" {note}" for note in dataset.notes)
            )
        names, classes = dataset.given_layout.classes(options.task), dataset.classes(options.task)
        classes[(classes >= len(names)) | is_labelled(dataset, dataset.maybe_benign)] = -1  # which the checks refuse
        parts, left_out = part_rows(dataset, classes, options)
        try:
            check_labels(dataset, options, must_be_listed=True)
            check_training_rows(dataset, parts)
        except InputError as error:
            if not is_lenient:
                raise
            _log.warning("%s Such rows are left out.", error)
        if withheld := int((rare := _in_small_groups(classes, parts, fewest_rows)).sum()):
            parts[rare], left_out[f"of a class with under {fewest_rows} rows in its part"] = NO_PART, withheld
        return cls(dataset, names, classes, parts, dataset.left_out + left_out)

    def fingerprint(self) -> str:
        return fingerprint_rows(self.dataset.hashes, self.classes, self.parts)

    def take(self, chosen: np.ndarray) -> Rows:
        places = np.flatnonzero(chosen)
        return fetch_groups(self.dataset, self.classes, places, np.zeros(len(places), int), 1)[0]

    def headcount(self, sample: SecretSample | None) -> Arrays:
        has_test_files = self.dataset.test_tables > 0
        counts = {
            "lines_left_out": sum(self.lines_left_out.values()),
            "test_rows_in_training": count_overlap(self.dataset.hashes, self.parts) if has_test_files else 0,
        }
        training_rows = np.bincount(self.classes[self._sampled(sample) == TRAIN], minlength=len(self.class_names))
        return {"training_rows": training_rows} | {name: np.array([count], int) for name, count in counts.items()}

    def fetch(self, cap: Cap, fewest_rows: int, sample: SecretSample | None) -> Split:
        parts, hashes = (sampled := self._sampled(sample)).copy(), self.dataset.hashes
        parts[(parts == TRAIN) & ~cap.keeps(hashes, self.classes)] = NO_PART
        if sample:
            parts[(parts == TRAIN) & in_tiny_classes(hashes, self.classes, parts == TRAIN)] = NO_PART
        parts[_in_small_groups(self.classes, parts, fewest_rows)] = NO_PART
        set_aside = np.bincount(self.classes[parts != sampled], minlength=len(self.class_names))
        places = np.flatnonzero(parts != NO_PART)
        train, validation, test = fetch_groups(self.dataset, self.classes, places, parts[places], len(PARTS))
        return Split(train, validation, test, cap, set_aside)

    def _sampled(self, sample: SecretSample | None) -> np.ndarray:
        """Each row's part, which is none for the training rows outside the sample."""
        parts, places = self.parts.copy(), np.flatnonzero(self.parts == TRAIN)
        if sample:
            parts[places[~sample.keeps(self.dataset.hashes[places], self.classes[places])]] = NO_PART
        return parts


def _in_small_groups(classes: np.ndarray, parts: np.ndarray, fewest_rows: int) -> np.ndarray:
    """A mask of the rows whose class has too few rows in their part."""
    if not fewest_rows:
        return np.zeros(len(parts), bool)
    groups = np.where(parts == NO_PART, 0, 1 + classes * len(PARTS) + parts)
    return (np.bincount(groups) < fewest_rows)[groups] & (groups > 0)
