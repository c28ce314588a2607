"""Labelled rows as arrays, read from tables of one layout."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedsharc.shared.data.layout import Layout, Task, recognise
from fedsharc.shared.data.tables import Table
from fedsharc.shared.errors import InputError


@dataclass(frozen=True)
class Rows:
    values: np.ndarray  # float32 [rows, columns]; NaN where missing
    labels: np.ndarray  # int64 [rows]: indices into the task's classes
    hashes: np.ndarray  # uint64 [rows]: equal for rows with equal values

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)))


@dataclass(frozen=True)
class Dataset:
    layout: Layout
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    rows: Rows
    tags: pd.DataFrame  # for each row, what no model sees: file, row, label, site and the dropped artefacts
    left_out: Counter[str]  # reason -> lines

    def keeping(self, kept: np.ndarray, reason: str) -> "Dataset":
        """Only the rows of a mask. The rest are counted under `reason`."""
        left_out = self.left_out + Counter({reason: int((~kept).sum())})
        return replace(self, rows=self.rows.take(kept), tags=self.tags[kept].reset_index(drop=True), left_out=left_out)

    def followed_by(self, *others: "Dataset") -> "Dataset":
        return replace(
            self,
            rows=Rows.join([dataset.rows for dataset in (self, *others)]),
            tags=pd.concat([dataset.tags for dataset in (self, *others)], ignore_index=True),
            left_out=sum((dataset.left_out for dataset in others), self.left_out),
        )


def read_dataset(
    tables: Iterable[Table], task: Task, keep_artefacts: bool, layout: Layout | None = None, site_column: str = ""
) -> Dataset:
    """Join tables of one layout. A row without a known label is left out and counted."""
    parts, sources = [], []
    for table in tables:
        found = recognise(table.frame.columns, table.source)
        layout = layout or found
        if found.name != layout.name:
            raise InputError(
                f"{table.source}: is {found.name}, but the other rows are {layout.name}. Columns of one name "
                "mean different things in the two editions, so use files of one edition."
            )
        parts.append(_read_rows(table, layout, task, layout.kept_columns(keep_artefacts), site_column))
        sources.append(table.source)
    dataset = parts[0].followed_by(*parts[1:])
    if not len(dataset.rows):
        reasons = "".join(f"; {lines:,} with {reason}" for reason, lines in dataset.left_out.most_common(3))
        raise InputError(f"{', '.join(sources)}: no usable rows{reasons}. Give rows with CICIoT2023 labels.")
    return dataset


def _read_rows(table: Table, layout: Layout, task: Task, columns: tuple[str, ...], site_column: str) -> Dataset:
    values, classes = table.numbers(columns), layout.classes(task)
    labels, unknown = _labels(table, layout, task)
    indices = pd.Index(classes).get_indexer(labels.map(layout.class_of_label(task)))
    dropped = [name for name in layout.columns if name not in columns]
    tags = pd.DataFrame(table.numbers(dropped), columns=dropped)
    tags = tags.assign(file=table.source, row=np.arange(len(values)), label=labels)
    if site_column:
        if (cells := table.column(site_column)) is None:
            raise InputError(f"{table.source}: has no column '{site_column}'. Correct site_column, or add the column.")
        tags["site"] = cells.astype("string").str.strip().replace("", pd.NA).to_numpy()
    rows = Rows(values, indices, hash_rows(values, columns))
    return Dataset(layout, columns, classes, rows.take(indices >= 0), tags[indices >= 0], table.left_out + unknown)


def hash_rows(values: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each row's float32 values in column-name order: the same on every machine."""
    hashes = np.zeros(len(values), np.uint64)
    for index in np.argsort(columns):
        hashes = _mix(hashes ^ values[:, index].view(np.uint32))
    return hashes


def uniform_from_hash(hashes: np.ndarray, *salts: int) -> np.ndarray:
    """A number in [0, 1) for each row that depends on its values and the salts, not on who holds it."""
    for salt in salts:
        hashes = _mix(hashes ^ _mix(np.array([salt], np.uint64)))
    return (hashes >> np.uint64(11)) / 2.0**53


def _mix(state: np.ndarray) -> np.ndarray:
    """One step of SplitMix64. Library hashes do not promise the same values in their next version."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def _labels(table: Table, layout: Layout, task: Task) -> tuple[pd.Series, Counter[str]]:
    """Each row's label in the layout's spelling, or None, and how many rows got None for which reason."""
    cells = table.column(layout.label_column)
    if cells is None:
        cells = pd.Series(_label_from_path(table, layout), index=table.frame.index)
    codes, texts = pd.factorize(cells, use_na_sentinel=False)
    labels, unknown = [layout.find_label(text) for text in texts], Counter[str]()
    for text, label, rows in zip(texts, labels, np.bincount(codes), strict=True):
        if label is None:
            unknown["no label" if pd.isna(text) or not str(text).strip() else f"unknown label '{text}'"] += int(rows)
        elif label not in layout.class_of_label(task):
            raise InputError(
                f"{table.source}: the label '{text}' is a category, but the fine task needs the name of "
                "the attack. Use --task category, or files that keep the publishers' 34 labels."
            )
    return pd.Series(np.array(labels, object)[codes]), unknown


def _label_from_path(table: Table, layout: Layout) -> str:
    """The publishers' per-attack files have no label column: the file or its folder is named for it."""
    path = Path(table.source).absolute()
    for name in (path.name.split(".")[0].rstrip("0123456789"), path.parent.name):
        if label := layout.find_label(name):
            return label
    raise InputError(
        f"{table.source}: has no '{layout.label_column}' column, and is not named for an attack. "
        "Add the column, or put the file in a folder named for its label."
    )
