"""When each row was."""

import time
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

from fedsharc.data.columns import as_texts
from fedsharc.data.layouts.layout import TIME
from fedsharc.detection.scored import Scored


class Clock:
    """A row whose time cannot be read takes that of the row before it. With no such row, it is from now."""

    def __init__(self) -> None:
        self.unread, self._latest = 0, np.nan

    def times(self, scored: Scored) -> np.ndarray:
        """Microseconds since 1970."""
        read = np.full(len(scored.values), np.nan)
        if (column := scored.column(TIME)) is not None:
            read = _microseconds(column)
            self.unread += int(np.isnan(read).sum())
        read = np.append(self._latest, read)
        filled = read[np.maximum.accumulate(np.arange(len(read)) * ~np.isnan(read))]
        self._latest = filled[-1]
        first = filled[~np.isnan(filled)][:1]
        return np.nan_to_num(filled[1:], nan=first[0] if len(first) else time.time_ns() // 1000).astype(np.int64)


def _microseconds(column: pa.Array) -> np.ndarray:
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return (
            column.cast(pa.timestamp("us", "UTC"), safe=False)
            .cast(pa.int64())
            .to_numpy(zero_copy_only=False)
            .astype(float)
        )
    texts = as_texts(column)
    return np.array(list(map(_parsed, texts.dictionary.to_pylist())))[texts.indices.to_numpy()]


def _parsed(text: str) -> float:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text.strip())).tzinfo:
            return round(moment.timestamp() * 1e6)
    return np.nan
