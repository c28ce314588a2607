"""From parsed columns to the float32 values that a model takes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.readers.categories import category_codes

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def narrow(column: pa.Array | np.ndarray) -> tuple[np.ndarray, int]:
    """float64 as float32, with NaN for empty and infinite cells, and how many were infinite."""
    wide, infinite = column if isinstance(column, np.ndarray) else column.to_numpy(zero_copy_only=False), 0
    with np.errstate(over="ignore"):
        values = wide.astype(np.float32)
    if not np.isfinite(values).all():
        values = np.where(np.isfinite(wide), wide.clip(-_FLOAT32_MAX, _FLOAT32_MAX), np.nan).astype(np.float32)
        infinite = int(np.isinf(wide).sum())
    # Turns -0.0 into 0.0, so that equal rows have equal bytes.
    values += 0
    return values, infinite


def as_texts(column: pa.Array) -> pa.DictionaryArray:
    """Any column as its distinct texts and each row's index into them. An empty cell is the empty text."""
    if pa.types.is_dictionary(column.type):
        if column.type.value_type == pa.string() and not column.null_count:
            return column
        column = column.dictionary_decode()
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    return column.cast(pa.string()).fill_null("").dictionary_encode()


def feature_values(column: pa.Array, listed: Sequence[str] | None) -> np.ndarray:
    """`listed` holds a categorical column's values in the layout, and is None for a numeric column."""
    if listed is None:
        return column.to_numpy() if column.type == pa.float32() else narrow(column)[0]
    texts = as_texts(column)
    return category_codes(texts.dictionary.to_pylist(), listed)[texts.indices.to_numpy()]
