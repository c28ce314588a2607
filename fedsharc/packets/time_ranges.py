"""A file of labelled time ranges: a table with the columns start, end and label, and perhaps hosts."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.data.input_files import open_tables
from fedsharc.data.readers.notation import Notation
from fedsharc.packets.records import SECOND, Address, parse_address

_COLUMNS = ("start", "end", "label")
_PLAUSIBLE_SECONDS = (1e8, 2**33)  # a smaller number is a time of day, or counts from the capture's start
OUTSIDE, ACROSS = -1, -2


@dataclass(frozen=True)
class TimeRanges:
    starts: np.ndarray  # int64 nanoseconds since 1970, in order
    ends: np.ndarray  # a range stops just short of its end
    labels: list[str]
    hosts: list[set[Address]]  # attackers and targets, where the file names them
    used: set[int] = field(default_factory=set)  # those that some packet lay in

    def find(self, times: np.ndarray, window: int) -> np.ndarray:
        """For each window of these packets: its index into `labels`, OUTSIDE, or ACROSS a change of label."""
        latest = np.searchsorted(self.starts, times, side="right") - 1
        first_of_label = np.array([self.labels.index(label) for label in self.labels])
        is_inside = (latest >= 0) & (times < self.ends[latest])
        self.used.update(np.unique(latest[is_inside]).tolist())
        found = np.where(is_inside, first_of_label[latest], OUTSIDE)
        lowest, highest = (each.reduceat(found, np.arange(0, len(times), window)) for each in (np.minimum, np.maximum))
        return np.where(lowest == highest, lowest, ACROSS)

    def notes(self) -> list[str]:
        return [
            f"Nothing lies in the range of {label} from {np.datetime64(int(start) // SECOND, 's')}Z. "
            "Check its date and zone."
            for index, (label, start) in enumerate(zip(self.labels, self.starts, strict=True))
            if index not in self.used
        ]


def read_time_ranges(path: Path) -> TimeRanges:
    table = open_tables([path])[0][0]
    columns = [name for name in map(table.find, _COLUMNS) if name]
    if len(columns) < len(_COLUMNS):
        raise InputError(f"{path}: needs the columns start, end and label. Name them on its first line.")
    columns, ranges = [*columns, *filter(None, [table.find("hosts")])], []
    rows = [
        row
        for piece in table.pieces((), columns)
        for row in piece.parse().checked(table.title).select(columns).to_pylist()
    ]
    for number, row in enumerate(rows, 1):
        start, end, label, *hosts = ("" if cell is None else str(cell).strip() for cell in row.values())
        place = f"{path}, row {number}"
        ranges.append((_nanoseconds(start, place), _nanoseconds(end, place), label, number, _hosts(hosts, place)))
        if not label or ranges[-1][1] <= ranges[-1][0]:
            raise InputError(f"{place}: {'ends before it starts' if label else 'has no label'}. Correct the row.")
    if not ranges:
        raise InputError(f"{path}: has no ranges. Add a row for each.")
    ranges.sort()
    for (_, until, _, first, _), (since, _, _, second, _) in pairwise(ranges):
        if since < until:
            raise InputError(f"{path}, rows {first} and {second}: the ranges overlap. Shorten one.")
    starts, ends, labels, _, named = zip(*ranges, strict=True)
    return TimeRanges(np.array(starts), np.array(ends), list(labels), list(named))


def _hosts(cells: list[str], place: str) -> set[Address]:
    try:
        return {parse_address(text) for cell in cells for text in re.findall(r"[^\s,;]+", cell)}
    except ValueError as error:
        raise InputError(f"{place}: {str(error)[:120]}. List the hosts' addresses with spaces between.") from None


def _nanoseconds(cell: str, place: str) -> int:
    remedy = "Write it as 2023-01-31T14:05:00+01:00, or in seconds since 1970."
    try:
        seconds = Notation().number(cell)
    except ValueError:
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            raise InputError(f"{place}: '{cell[:60]}' is not a time. {remedy}") from None
        if moment.tzinfo is None:
            raise InputError(f"{place}: '{cell}' has no time zone. {remedy}") from None
        seconds = moment.timestamp()
    if not _PLAUSIBLE_SECONDS[0] < seconds < _PLAUSIBLE_SECONDS[1]:
        raise InputError(f"{place}: '{cell[:60]}' is not a time between 1973 and 2242. {remedy}")
    return round(seconds * 1e6) * 1000
