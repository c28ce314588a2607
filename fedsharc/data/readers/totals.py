"""The line of totals that a spreadsheet adds under a table."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.readers.notation import looks_numeric

_WORD = re.compile(r"(grand |sub-?)?totals?:?|sum:?|average|mean", re.IGNORECASE)
_MIN_ROWS = 5


def is_totals_row(cells: Sequence[str], rows: pa.RecordBatch, is_whole_table: bool) -> bool:
    """`cells` are those of the last of `rows`. It says so, or its numbers are the sums of the others."""
    words = [word for cell in cells if (word := cell.strip(' "')) and not looks_numeric(word)]
    if len(words) > 1 or len(rows) < 2:
        return False
    texts = {cell for each in rows.columns if each.type == pa.string() for cell in each[-100:-1].to_pylist()}
    if words and _WORD.fullmatch(words[0]):
        return words[0] not in texts
    columns = [each.to_numpy(zero_copy_only=False) for each in rows.columns if each.type == pa.float64()]
    pairs = np.array(
        [
            (values[-1], total)
            for values in columns
            if (total := np.nansum(values[:-1])) > 3 * np.nanmax(values[:-1], initial=0) > 0
            and not np.isnan(values[-1])
        ]
    )
    if len(pairs) < 2 or len(rows) < _MIN_ROWS:
        return False
    # Of a long table, only the last block is at hand.
    return (
        np.allclose(pairs[:, 0], pairs[:, 1], rtol=1e-3)
        if is_whole_table
        else not words and bool((pairs[:, 0] > pairs[:, 1]).all())
    )
