"""Where a table has its rows' labels: in one column, in two, or in its file's name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LABELS
from fedsharc.data.cache.segments import StoredTable
from fedsharc.data.labels import check_label_count, is_word_for_benign
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.layouts.leakage_checks import is_named_like_a_label
from fedsharc.data.readers.columns import as_texts
from fedsharc.data.readers.names import label_in_name, name_words, plain, plain_label
from fedsharc.data.readers.notation import is_missing
from fedsharc.data.readers.sources import without_suffixes
from fedsharc.data.readers.tables import Table


@dataclass(frozen=True)
class LabelPlace:
    """A table's label column and the one that refines it, or else the one label of all its rows."""

    layout: Layout
    column: str = ""
    detail: str = ""
    label: str = ""

    @classmethod
    def find(cls, table: Table, layout: Layout) -> LabelPlace:
        column, detail = (
            next(filter(None, map(table.find, names)), "") for names in (layout.label_column, layout.label_detail)
        )
        if column:
            return cls(layout, column, detail)
        if layout.labelled_by_name and (label := _label_by_name(table, layout)):
            return cls(layout, label=label)
        raise InputError(
            f"{table.title}: has no '{layout.label_column[0]}' column"
            + ", and neither it nor its folder is named for a label" * layout.labelled_by_name
            + ". Add the column, or name another with --label."
        )

    @property
    def columns(self) -> list[str]:
        return list(filter(None, (self.column, self.detail)))

    def cells(self, batch: pa.RecordBatch) -> pa.DictionaryArray:
        """Each row's label as text. The batch's columns may have their plain names."""
        if not self.column:
            return pa.DictionaryArray.from_arrays(np.zeros(len(batch), np.int32), [self.label])
        coarse, *details = (
            as_texts(batch[name if name in batch.schema.names else plain(name)]) for name in self.columns
        )
        if not details:
            return coarse
        first, second = coarse.dictionary.to_pylist(), details[0].dictionary.to_pylist()
        codes = coarse.indices.to_numpy().astype(np.int64) * len(second) + details[0].indices.to_numpy()
        pairs, indices = np.unique(codes, return_inverse=True)
        texts = [self._refined(first[pair // len(second)], second[pair % len(second)]) for pair in pairs.tolist()]
        return pa.DictionaryArray.from_arrays(indices.astype(np.int32), pa.array(texts, pa.string()))

    def count(self, table: StoredTable) -> Counter[str]:
        """Each text -> its rows."""
        if not self.column:
            return Counter({self.label: table.rows})
        counts = Counter[str]()
        for texts, indices in self._texts(table):
            for text, rows in zip(texts, np.bincount(indices, minlength=len(texts)).tolist(), strict=True):
                counts[text] += rows
            if len(counts) > 10 * MAX_LABELS:
                check_label_count(counts, self.layout, table.title, self.column)
        return +counts

    def last_text(self, table: StoredTable) -> str:
        return self.cells(table.segments[-1].open())[-1].as_py() if table.segments[-1].rows else self.label

    def indices(self, table: StoredTable, index_of_text: dict[str, int]) -> np.ndarray:
        if not self.column:
            return np.full(table.rows, index_of_text.get(self.label, -1), np.int16)
        coded = (
            np.array([index_of_text.get(text, -1) for text in texts], np.int16)[indices]
            for texts, indices in self._texts(table)
        )
        return np.concatenate(list(coded))

    def _texts(self, table: StoredTable) -> Iterator[tuple[list[str], np.ndarray]]:
        for segment in table.segments:
            cells = self.cells(segment.open())
            yield cells.dictionary.to_pylist(), cells.indices.to_numpy()

    def _refined(self, coarse: str, detail: str) -> str:
        """A detail never decides whether a row is benign."""
        if is_word_for_benign(coarse) or is_missing(coarse) or is_missing(detail) or is_word_for_benign(detail):
            return coarse
        known = self.layout.find_labels([both := f"{coarse.strip()} {detail.strip()}", detail, coarse])
        return next(filter(None, known), both)


def with_unlabelled_benign(
    layout: Layout, tables: Sequence[Table], stored: Sequence[StoredTable], counts: Counter[str]
) -> Layout:
    """Rows without a label are benign if another label column says so of all of them, and of no others."""
    empty = {text.strip() for text in counts if is_missing(text)}
    column = next(filter(tables[0].find, layout.label_column), None)
    if not column or not empty or any(layout.find_labels(empty)) or not all(table.has(column) for table in stored):
        return layout

    def says_benign(texts: list[str]) -> list[int]:
        return [is_word_for_benign(text) or plain_label(text) in ("0", "false") for text in texts]

    for name in filter(is_named_like_a_label, tables[0].names):
        if all(
            table.has(name)
            and np.array_equal(
                table.coded(name, says_benign), table.coded(column, lambda texts: list(map(is_missing, texts)))
            )
            for table in stored
        ):
            benign = layout.benign or "Benign"
            labels = layout.labels or {benign: (benign,)}
            return layout.replace(
                benign=benign, labels=labels, spellings=layout.spellings | dict.fromkeys(empty, benign)
            )
    return layout


def _label_by_name(table: Table, layout: Layout) -> str | None:
    """A name is weak evidence, so whatever in the file speaks against it is an error."""
    path, category = Path(table.title).absolute(), layout.class_of_label("category")
    stem, words, folder = (
        without_suffixes(path.name),
        name_words(without_suffixes(path.name)),
        name_words(path.parent.name),
    )
    if not layout.labels:
        return label_in_name(path)
    own = [stem, re.sub(r"\d*(\..*)?$", "", stem, count=1), words, f"{folder} {words}"]
    known = layout.find_labels(filter(None, [*own, path.parent.name, folder]))
    if not (label := next(filter(None, known), None)):
        return None
    for name in table.names:
        if (cells := set(table.first_cells(name))) and all(layout.find_labels(cells)):
            raise InputError(f"{table.title}: its labels seem to be in '{name.strip()}'. Name that with --label.")
    suggested = [name for name in layout.labels if plain(stem).startswith(plain(name))]
    if suggested and category[label] not in suggested and not any(layout.find_labels(filter(None, own))):
        raise InputError(
            f"{table.title}: its folder says {label}, but its name suggests {suggested[0]}. Add a label column."
        )
    return label
