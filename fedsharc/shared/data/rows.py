"""Labelled rows as arrays, read from tables of one layout."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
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
    left_out: Counter[str]  # reason -> lines


def read_dataset(tables: Iterable[Table], task: Task, keep_artefacts: bool, layout: Layout | None = None) -> Dataset:
    """Join tables of one layout. A row without a known label is left out and counted."""
    parts, sources, left_out = [], [], Counter[str]()
    for table in tables:
        found = recognise(table.frame.columns, table.source)
        layout = layout or found
        if found.name != layout.name:
            raise InputError(
                f"{table.source}: is {found.name}, but the other rows are {layout.name}. Columns of one name "
                "mean different things in the two editions, so use files of one edition."
            )
        columns = layout.kept_columns(keep_artefacts)
        values = table.numbers(columns)
        labels, unknown = _class_indices(table, layout, task)
        parts.append(Rows(values, labels, hash_rows(values, columns)).take(labels >= 0))
        sources.append(table.source)
        left_out += table.left_out + unknown
    if layout is None or not sum(map(len, parts)):
        reasons = "".join(f"; {lines:,} with {reason}" for reason, lines in left_out.most_common(3))
        raise InputError(f"{', '.join(sources)}: no usable rows{reasons}. Give rows with CICIoT2023 labels.")
    return Dataset(layout, columns, layout.classes(task), Rows.join(parts), left_out)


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


def _class_indices(table: Table, layout: Layout, task: Task) -> tuple[np.ndarray, Counter[str]]:
    """Each row's class, or -1, and how many rows got -1 for which reason."""
    cells = table.column(layout.label_column)
    if cells is None:
        cells = pd.Series(_label_from_path(table, layout), index=table.frame.index)
    codes, texts = pd.factorize(cells, use_na_sentinel=False)
    class_of_label, classes = layout.class_of_label(task), layout.classes(task)
    indices, unknown = np.full(len(texts), -1), Counter[str]()
    for code, (text, rows) in enumerate(zip(texts, np.bincount(codes), strict=True)):
        label = layout.find_label(text)
        if label is None:
            unknown["no label" if pd.isna(text) else f"unknown label '{text}'"] += int(rows)
        elif label not in class_of_label:
            raise InputError(
                f"{table.source}: the label '{text}' is a category, but the fine task needs the name of "
                "the attack. Use --task category, or files that keep the publishers' 34 labels."
            )
        else:
            indices[code] = classes.index(class_of_label[label])
    return indices[codes], unknown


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
