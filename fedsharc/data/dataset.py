"""Tables of one layout, read and labelled. Labels and hashes are in memory; values are fetched when asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedsharc.core.deferred import pa, pd
from fedsharc.data.cache.segments import Segment, StoredTable
from fedsharc.data.labels import may_be_benign
from fedsharc.data.layouts.layout import PART, WINDOW, Layout, Task
from fedsharc.data.readers.columns import as_texts, feature_values
from fedsharc.data.readers.names import plain

_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Dataset:
    layout: Layout
    columns: tuple[str, ...]  # those that a model may see
    dropped: dict[str, str]  # the tables' other columns -> why
    tables: Sequence[StoredTable]
    test_tables: int  # this many of the last ones hold given test rows
    labels: np.ndarray  # int16 [rows]: indices into the layout's label names; -1 for a row that is left out
    hashes: np.ndarray  # uint64 [rows]
    left_out: Counter[str]  # reason -> lines
    notes: list[str]  # what the reader decided for the user
    synthetic: bool = False
    is_guessed: bool = False  # the layout's columns or labels came from these rows
    listed: Layout | None = None  # the layout before these rows added labels to it
    added_labels: tuple[str, ...] = ()  # each is a category of its own, after the layout's

    @property
    def given_layout(self) -> Layout:
        """Without the labels that were added for these rows, which would tell what they hold."""
        return self.listed or self.layout

    @property
    def injected(self) -> bool:
        """Whether made-up attacks are among the rows."""
        return self.layout.is_of_devices and any(table.has(PART) for table in self.tables)

    @property
    def maybe_benign(self) -> list[str]:
        """The added labels that may be misspellings of the benign one."""
        return [name for name in self.added_labels if name != self.layout.benign and may_be_benign(name, self.layout)]

    @property
    def first_given_test_row(self) -> int:
        return sum(table.rows for table in self.tables[: len(self.tables) - self.test_tables])

    def classes(self, task: Task) -> np.ndarray:
        """int16 [rows]: indices into the task's classes, or -1."""
        class_of_label = self.layout.class_of_label(task)
        names = [class_of_label.get(label) for label in self.layout.label_names]
        return np.append(pd.Index(self.layout.classes(task)).get_indexer(names), -1).astype(np.int16)[self.labels]

    def columns_in_every_table(self) -> list[str]:
        """The layout's columns, less any artefact that some table lacks, and the window size where all have it."""
        stored = set.intersection(*(set(table.segments[0].open().schema.names) for table in self.tables))
        return [name for name in dict.fromkeys((*self.layout.columns, WINDOW)) if plain(name) in stored]

    def values(self, segment: Segment) -> dict[str, np.ndarray]:
        return column_values(segment.open(), self.layout, self.columns)


def spans(tables: Sequence[StoredTable]) -> Iterator[tuple[slice, Segment]]:
    """Each segment, and where its rows stand among those of all the tables."""
    start = 0
    for table in tables:
        for segment in table.segments:
            yield slice(start, start + segment.rows), segment
            start += segment.rows


def column_values(batch: pa.RecordBatch, layout: Layout, columns: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: feature_values(batch[plain(name)], layout.categorical.get(name)) for name in columns}


def even_sample(
    tables: Sequence[StoredTable], labels: np.ndarray, columns: Sequence[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Labelled rows from all over the tables, in order, and their labels. The top of a file is often all benign."""
    rng, frames, kept_labels = np.random.default_rng(0), [], []
    for rows, segment in spans(tables):
        chosen = np.flatnonzero((labels[rows] >= 0) & (rng.random(segment.rows) < _SAMPLE_ROWS / len(labels)))
        batch = segment.open().select(list(map(plain, columns))).take(chosen)
        cells = [
            column if column.type == pa.float32() else as_texts(column).dictionary_decode() for column in batch.columns
        ]
        frames.append(pa.record_batch(cells, names=list(columns)))
        kept_labels.append(labels[rows][chosen])
    return pa.Table.from_batches(frames).to_pandas(), np.concatenate(kept_labels)
