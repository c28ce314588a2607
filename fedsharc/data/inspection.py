"""What a dataset holds, and what is wrong with it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.core.parallel import map_in_order
from fedsharc.core.records import Record
from fedsharc.data.cache.segments import Segment
from fedsharc.data.dataset import Dataset, even_sample, spans
from fedsharc.data.layouts.layout import Task
from fedsharc.data.layouts.leakage_checks import find_leaks
from fedsharc.data.readers.names import plain


class Inspection(Record):
    layout: str
    files: int
    rows: int  # that have a known label
    classes: dict[str, int]
    labels: dict[str, int]
    benign: str | None
    features: list[str]
    categorical: list[str]
    dropped: dict[str, str]  # column -> reason
    suspects: dict[str, str]  # column, dropped or not -> what it looks like
    missing: dict[str, int]  # column -> empty cells
    infinite: dict[str, int]
    duplicate_share: float  # of rows that equal an earlier one in every feature
    conflict_share: float  # of rows that equal a row of another class
    left_out: dict[str, int]  # reason -> lines
    notes: list[str]


def inspect_dataset(dataset: Dataset, task: Task) -> Inspection:
    layout, classes, known = dataset.layout, dataset.classes(task), dataset.labels >= 0
    empty, useless = _scan(dataset)
    infinite = sum((Counter(segment.infinite) for _, segment in spans(dataset.tables)), Counter[str]())
    features = [name for name in dataset.columns if name not in useless]
    sample = even_sample(dataset.tables, dataset.labels, dataset.columns_in_every_table())
    suspects = {name: reason for name, reason in dataset.dropped.items() if reason.startswith("looks like")}
    suspects |= {
        name: found.reason for name, found in find_leaks(*sample, layout).items() if found.remedy != "artefacts"
    }
    duplicates, conflicts = _count_equal_rows(dataset.hashes[known], classes[known])
    return Inspection(
        layout=layout.name,
        files=len(dataset.tables),
        rows=known.sum(),
        classes=_count(classes[known], layout.classes(task)),
        labels=_count(dataset.labels[known], layout.label_names),
        benign=layout.benign or None,
        features=features,
        categorical=[name for name in features if name in layout.categorical],
        dropped=dataset.dropped | useless,
        suspects=suspects,
        missing=+Counter({name: empty[name] - infinite[plain(name)] for name in dataset.columns}),
        infinite=+Counter({name: infinite[plain(name)] for name in dataset.columns}),
        duplicate_share=duplicates / known.sum(),
        conflict_share=conflicts / known.sum(),
        left_out=dataset.left_out,
        notes=dataset.notes,
    )


def _scan(dataset: Dataset) -> tuple[Counter[str], dict[str, str]]:
    """Each column's NaN cells, and the columns that are constant or equal to another, with the reason."""

    def summarise(span: tuple[slice, Segment]) -> dict[str, tuple[int, set[int], int]]:
        """For each column: its NaN cells, its extreme bit patterns, and a checksum."""
        rows, segment = span
        known, found = np.flatnonzero(dataset.labels[rows] >= 0), {}
        for name, values in dataset.values(segment).items():
            bits = (values if len(known) == len(values) else values[known]).view(np.uint32)
            extremes = {int(bits.min()), int(bits.max())} if len(bits) else set()
            found[name] = int(np.isnan(bits.view(np.float32)).sum()), extremes, hash(bits.tobytes())
        return found

    summaries = list(map_in_order(summarise, spans(dataset.tables)))
    empty, useless, originals = Counter[str](), {}, dict[tuple[int, ...], str]()
    for name in dataset.columns:
        cells, extremes, checksums = zip(*(summary[name] for summary in summaries), strict=True)
        empty[name] = sum(cells)
        if len(set.union(*extremes)) == 1:
            useless[name] = "constant"
        elif originals.setdefault(checksums, name) != name:
            useless[name] = f"equal to {originals[checksums]} in every row"
    return empty, useless


def _count_equal_rows(hashes: np.ndarray, classes: np.ndarray) -> tuple[int, int]:
    """Rows that repeat an earlier one, and rows that equal one of another class."""
    ordered = np.sort(hashes)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeats):
        return 0, 0
    groups = pd.Index(pd.unique(repeats)).get_indexer(hashes)
    groups, classes = groups[groups >= 0], classes[groups >= 0]
    one_of_each, is_mixed = np.empty(groups.max() + 1, classes.dtype), np.zeros(groups.max() + 1, bool)
    one_of_each[groups] = classes
    is_mixed[groups[one_of_each[groups] != classes]] = True
    return len(repeats), int(is_mixed[groups].sum())


def _count(indices: np.ndarray, names: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(indices, minlength=len(names)).tolist()
    return dict((+Counter(dict(zip(names, counts, strict=True)))).most_common())
