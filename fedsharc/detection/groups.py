"""When each row was, and repeats over time: the first is told at once, and the rest as one when their period ends."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.layouts.layout import TIME
from fedsharc.data.readers.columns import as_texts
from fedsharc.detection.scored import Scored

_MAX_DESTINATIONS = 5  # of one class in a period; a sweep's other targets share a group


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


@dataclass(frozen=True)
class Sighting:
    """A row that stands for `rows` like it."""

    label: int  # rows are grouped by it
    time: int  # microseconds since 1970
    last_time: int
    rows: int
    source: str | None
    destination: str | None
    values: np.ndarray
    probabilities: np.ndarray
    cells: dict[str, str]  # of the categorical features


class Groups:
    def __init__(self, seconds: float, tell: Callable[[Sighting], None]) -> None:
        self._microseconds, self._tell, self._period = max(round(seconds * 1e6), 1), tell, -1
        self._untold: dict[tuple[int, str | None], Sighting | None] = {}
        self._ongoing = set[tuple[int, str | None]]()

    def periods(self, times: np.ndarray) -> np.ndarray:
        """A row that is out of order joins the current period. If all are long before it, the clock was set back."""
        if times.max() // self._microseconds < self._period - 1:
            self.flush()
            self._period, self._ongoing = -1, set()
        return np.maximum.accumulate(np.maximum(times // self._microseconds, self._period))

    def enter(self, period: int) -> None:
        if period > self._period:
            self._ongoing = set(self._untold) if period == self._period + 1 else set()
            self.flush()
            self._period = period

    def _key(self, label: int, destination: str | None) -> tuple[int, str | None]:
        is_full = sum(known == label for known, _ in self._untold) >= _MAX_DESTINATIONS
        return (label, None) if is_full and (label, destination) not in self._untold else (label, destination)

    def add(
        self, rows: np.ndarray, label: int, destination: str | None, see: Callable[[int], Sighting], last_time: int
    ) -> None:
        """`see` describes one of these rows, which all have that label and destination."""
        key = self._key(label, destination)
        if key not in self._untold and key not in self._ongoing:
            self._tell(see(rows[0]))
            rows = rows[1:]
        group = self._untold.setdefault(key, None)
        if len(rows):
            if group is None:
                group = replace(see(rows[0]), rows=0, destination=key[1])
            self._untold[key] = replace(group, rows=group.rows + len(rows), last_time=max(last_time, group.last_time))

    def untold(self) -> list[Sighting]:
        return list(filter(None, self._untold.values()))

    def flush(self) -> None:
        for group in self.untold():
            self._tell(group)
        self._untold = {}
