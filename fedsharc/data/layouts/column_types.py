"""Whether a column holds numbers or categories. Its first cells suggest which, and all of them decide."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedsharc.data.cache.segments import StoredTable
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.readers.faults import joined
from fedsharc.data.readers.names import plain

_MAX_PLACEHOLDERS = 2  # such as the 0 in a text column's gaps, or the word in a numeric one's
_MIN_WORDS, _MIN_WORD_SHARE = 3, 0.01


def retyped(layout: Layout, tables: Sequence[StoredTable], columns: Iterable[str]) -> Layout:
    """Those of the columns that were read as numbers and have words become categorical, or unclean.

    A few words among many numbers are typos, and stay faults.
    """
    faults, rows = joined(table.faults for table in tables), sum(table.rows for table in tables)
    for name in columns:
        if not (fault := faults.get(plain(name))) or fault.words <= fault.cells / 2:
            continue
        are_many, has_placeholders = (
            fault.words >= max(_MIN_WORDS, _MIN_WORD_SHARE * rows),
            _has_few_numbers(tables, name),
        )
        if are_many and not has_placeholders and len(fault.examples) <= _MAX_PLACEHOLDERS and fault.cells < rows / 2:
            layout = layout.replace(unclean=(*layout.unclean, name))
        elif are_many or has_placeholders:
            layout = layout.replace(categorical=layout.categorical | {name: ()})
    return layout


def _has_few_numbers(tables: Sequence[StoredTable], column: str) -> bool:
    numbers = set[float]()
    for segment in (segment for table in tables for segment in table.segments):
        values = segment.open()[plain(column)].to_numpy()
        numbers |= set(np.unique(values[~np.isnan(values)])[: _MAX_PLACEHOLDERS + 1].tolist())
        if len(numbers) > _MAX_PLACEHOLDERS:
            return False
    return True
