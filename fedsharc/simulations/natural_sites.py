"""Sites that the rows themselves name: one for each file, or for each value of a column."""

import re
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.data.cache.segments import StoredTable
from fedsharc.data.dataset import Dataset
from fedsharc.data.parts import NO_PART, TEST, TRAIN
from fedsharc.shared.settings import MAX_SITES, Settings
from fedsharc.simulations.partitions import deal_by_shares


def sites_as_given(
    dataset: Dataset, classes: np.ndarray, parts: np.ndarray, settings: Settings
) -> tuple[list[str], np.ndarray]:
    """The sites' names, and the site of each row that has a part. Test rows of no such site are dealt by class."""
    tags, tagged = _tags_of_files(dataset) if settings.partition == "files" else _tags(dataset, settings.site_column)
    tagged, classes, parts = (array[parts != NO_PART] for array in (tagged, classes, parts))
    names = sorted(tags[index] for index in np.flatnonzero(np.bincount(tagged[parts != TEST])))
    if "" in names:
        raise InputError(f"site_column: some rows have no value in '{settings.site_column}'. Give each row its site.")
    place = {name: index for index, name in enumerate(names)}
    sites = np.array([place.get(tag, -1) for tag in tags], np.int16)[tagged]
    held = np.zeros((classes.max() + 1, len(names)))
    np.add.at(held, (classes[parts == TRAIN], sites[parts == TRAIN]), 1)
    if (smallest := held.sum(axis=0)).min() < settings.smallest_site:
        raise InputError(
            f"partition: the site '{names[smallest.argmin()]}' has {smallest.min():.0f} training rows, under the "
            f"{settings.smallest_site} of smallest_site. Lower that, or merge the site with another."
        )
    held[~held.any(axis=1)] = 1
    rng, homeless = np.random.default_rng(settings.partition_seed), sites < 0
    sites[homeless] = deal_by_shares(classes[homeless], parts[homeless], held / held.sum(axis=1, keepdims=True), rng)
    return names, sites


def file_names(dataset: Dataset) -> list[str]:
    """Each table's path, shortened to what tells it from the other training, or the other test, files."""
    border = len(dataset.tables) - dataset.test_tables
    return [*_shortened(dataset.tables[:border]), *_shortened(dataset.tables[border:])]


def _shortened(tables: Sequence[StoredTable]) -> list[str]:
    paths = [Path(table.title).absolute() for table in tables]
    root = commonpath([path.parent for path in paths]) if paths else ""
    return [path.relative_to(root).as_posix() for path in paths]


def _tags_of_files(dataset: Dataset) -> tuple[list[str], np.ndarray]:
    stems = [re.sub(r"(?i)(\.pcap)?\.(csv|tsv|txt|parquet)(\.gz)?$", "", name) for name in file_names(dataset)]
    places = dict[str, int]()
    tagged = np.repeat(np.array(_numbered(places, stems), np.int16), [table.rows for table in dataset.tables])
    return list(places), tagged


def _tags(dataset: Dataset, column: str) -> tuple[list[str], np.ndarray]:
    places = dict[str, int]()
    coded = [table.coded(column, lambda texts: _numbered(places, texts)) for table in dataset.tables]
    return list(places), np.concatenate(coded)


def _numbered(places: dict[str, int], texts: Sequence[str]) -> list[int]:
    """Each text's place in `places`, which takes in the new ones."""
    numbers = [places.setdefault(text.strip(), len(places)) for text in texts]
    if len(places) > MAX_SITES:
        raise InputError(f"partition: it makes more than the limit of {MAX_SITES:,} sites. Merge some.")
    return numbers
