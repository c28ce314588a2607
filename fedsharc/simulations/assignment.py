"""From the user's tables to each row's part and site: read, split, then deal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os.path import commonpath
from pathlib import Path

import numpy as np
import pandas as pd

from fedsharc.shared.data.rows import Dataset, read_dataset
from fedsharc.shared.data.split import MOST_COPIES, assign_parts, first_copies
from fedsharc.shared.data.tables import Table, find_files, read_table
from fedsharc.shared.errors import InputError
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import MOST_SITES, Settings
from fedsharc.simulations.partitions import deal, deal_by_shares
from fedsharc.simulations.synthetic import synthetic_traffic

DATAFRAME = "<DataFrame>"  # stands in the settings for rows that were passed in memory
_TEST = 2  # index into PARTS


@dataclass(frozen=True)
class Assignment:
    dataset: Dataset  # the rows that take part, test rows included
    parts: np.ndarray  # each row's index into PARTS
    sites: np.ndarray  # each row's index into `names`
    names: list[str]
    origin: Origin


def assign(settings: Settings, data: pd.DataFrame | None = None, test: pd.DataFrame | None = None) -> Assignment:
    """The frames, where given, take the place of the settings' paths. With neither, traffic is synthetic."""
    tables = _tables(settings.data, data) if settings.data else [Table(synthetic_traffic(), "synthetic traffic")]
    dataset = read_dataset(tables, settings.task, settings.keep_artefacts, site_column=settings.site_column)
    dataset = _name_files(dataset.keeping(first_copies(dataset.rows), f"copy of a row beyond {MOST_COPIES}"))
    parts, overlap = assign_parts(dataset.rows, settings.split_seed, with_test=not settings.test), None
    if settings.test:
        given = read_dataset(
            _tables(settings.test, test), settings.task, settings.keep_artefacts, dataset.layout, settings.site_column
        )
        overlap = int(np.isin(given.rows.hashes, dataset.rows.hashes).sum())
        left_out = Counter({f"{reason} among the test rows": lines for reason, lines in given.left_out.items()})
        dataset = dataset.followed_by(_name_files(replace(given, left_out=left_out)))
        parts = np.r_[parts, np.full(len(given.rows), _TEST)]
    kept = (parts == _TEST) | ~_is_left_out(dataset, settings.leave_out)
    dataset, parts = dataset.keeping(kept, f"kept out of training as {', '.join(settings.leave_out)}"), parts[kept]
    if settings.partition in ("files", "column"):
        names, sites = _sites_as_tagged(dataset, parts, settings)
    else:
        names = [f"site-{index + 1:0{len(str(settings.sites))}}" for index in range(settings.sites)]
        sites = deal(_strata(dataset, parts, settings), parts, settings)
    origin = Origin(
        synthetic=not settings.data,
        files=[Path(path).name for path in settings.data],
        test_files=[Path(path).name for path in settings.test],
        left_out=dataset.left_out,
        test_rows_in_training=overlap,
    )
    return Assignment(dataset, parts, sites, names, origin)


def _tables(paths: Sequence[str], frame: pd.DataFrame | None) -> Iterable[Table]:
    if frame is not None:
        return [Table(frame, "the DataFrame")]
    if any(Path(path).name == DATAFRAME for path in paths):
        raise InputError("These settings are of a run on a DataFrame, which they do not hold. Give the rows again.")
    return map(read_table, find_files(paths))


def _name_files(dataset: Dataset) -> Dataset:
    """Each file's path shortened to what tells it from the others."""
    paths = {source: Path(source).absolute() for source in dataset.tags["file"].unique()}
    root = commonpath([path.parent for path in paths.values()])
    names = {source: path.relative_to(root).as_posix() for source, path in paths.items()}
    return replace(dataset, tags=dataset.tags.assign(file=dataset.tags["file"].map(names)))


def _is_left_out(dataset: Dataset, names: Sequence[str]) -> np.ndarray:
    labels = dataset.tags["label"]
    categories = labels.map(dataset.layout.class_of_label("category"))
    chosen = np.zeros(len(labels), bool)
    for name in names:
        found = dataset.layout.find_label(name)
        if not (rows := ((labels == found) | (categories == found)).to_numpy()).any():
            raise InputError(f"leave_out: no row is labelled {name}. Choose from {', '.join(sorted(set(labels)))}.")
        chosen |= rows
    return chosen


def _strata(dataset: Dataset, parts: np.ndarray, settings: Settings) -> np.ndarray:
    """What a partition spreads: the classes, or under label skew the categories or the fine labels."""
    if settings.partition in ("iid", "quantity"):
        return dataset.rows.labels
    stratum_of_label = dataset.layout.class_of_label(settings.skew_by)
    strata = pd.Index(dataset.layout.classes(settings.skew_by)).get_indexer(dataset.tags["label"].map(stratum_of_label))
    if (strata < 0).any():
        raise InputError('skew_by: the rows are labelled by category, not by attack. Set skew_by = "category".')
    return strata


def _sites_as_tagged(dataset: Dataset, parts: np.ndarray, settings: Settings) -> tuple[list[str], np.ndarray]:
    """One site for each file, or for each value of a column. Test rows of no such site are dealt by class."""
    if settings.partition == "files":
        tags = dataset.tags["file"].str.replace(r"(?i)(\.pcap)?\.(csv|csv\.gz|parquet)$", "", regex=True)
    else:
        tags = dataset.tags["site"]
    if tags[parts != _TEST].isna().any():
        raise InputError(f"site_column: some rows have no value in '{settings.site_column}'. Give each row its site.")
    names = sorted(set(tags[parts != _TEST]))
    if len(names) > MOST_SITES:
        raise InputError(f"partition: it makes {len(names):,} sites, and the limit is {MOST_SITES:,}. Merge some.")
    sites, labels = pd.Index(names).get_indexer(tags), dataset.rows.labels
    held = np.zeros((len(dataset.classes), len(names)))
    np.add.at(held, (labels[parts == 0], sites[parts == 0]), 1)
    if (smallest := held.sum(axis=0)).min() < settings.smallest_site:
        raise InputError(
            f"partition: the site '{names[smallest.argmin()]}' has {smallest.min():.0f} training rows, under the "
            f"{settings.smallest_site} of smallest_site. Lower that, or merge the site with another."
        )
    held[~held.any(axis=1)] = 1
    rng, homeless = np.random.default_rng(settings.partition_seed), sites < 0
    sites[homeless] = deal_by_shares(labels[homeless], parts[homeless], held / held.sum(axis=1, keepdims=True), rng)
    return names, sites
