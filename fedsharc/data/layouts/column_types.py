"""Whether a column holds numbers or categories. Its first cells suggest which, and all of them decide."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedsharc.data.cache.segments import StoredTable
from fedsharc.data.readers.faults import joined
from fedsharc.data.readers.names import plain

_MAX_PLACEHOLDERS = 2  # numbers, such as the 0 that fills a text column's gaps
_MIN_WORDS, _MIN_WORD_SHARE = 3, 0.01


def text_columns(tables: Sequence[StoredTable], columns: Iterable[str]) -> list[str]:
    """Those of the columns that were read as numbers, and are none. A few words among many numbers are typos."""
    faults, rows = joined(table.faults for table in tables), sum(table.rows for table in tables)
    return [
        name
        for name in columns
        if (fault := faults.get(plain(name)))
        and fault.words > fault.cells / 2
        and (fault.words >= max(_MIN_WORDS, _MIN_WORD_SHARE * rows) or _has_few_numbers(tables, name))
    ]


def _has_few_numbers(tables: Sequence[StoredTable], column: str) -> bool:
    numbers = set[float]()
    for segment in (segment for table in tables for segment in table.segments):
        values = segment.open()[plain(column)].to_numpy()
        numbers |= set(np.unique(values[~np.isnan(values)])[: _MAX_PLACEHOLDERS + 1].tolist())
        if len(numbers) > _MAX_PLACEHOLDERS:
            return False
    return True
