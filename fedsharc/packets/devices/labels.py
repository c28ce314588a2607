"""Which device rows a labelled time range applies to: those of its hosts that are not idle."""

from collections import Counter

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices import state as kept
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import are_idle
from fedsharc.packets.devices.memory import PERIOD
from fedsharc.packets.records import Address
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, TimeRanges

_INVOLVED = 0.25  # of the busiest device's attempts


class RowLabels:
    """A range that names no hosts is about its busiest devices, which takes a pass over the capture to find."""

    def __init__(self, capture: Capture, ranges: TimeRanges) -> None:
        self._ranges, self._hosts = ranges, list(ranges.hosts)
        if not (capture.files or all(ranges.hosts)):
            raise InputError(
                f"--labels: {capture.title} can be read only once. Name each range's `hosts`, or give a file."
            )
        attempts = [Counter[Address]() for _ in ranges.labels]
        for periods in () if all(ranges.hosts) else Extractor(capture.home_nets).periods(capture.batches()):
            rows, found = periods.rows, self._overlapped(periods.rows)
            weights = rows["counts"][:, :, [kept.ATTEMPTS, kept.UNHEARD]].sum(axis=(1, 2))
            for row in np.flatnonzero(found != OUTSIDE):
                attempts[found[row]][int(rows["high"][row]), int(rows["low"][row])] += int(weights[row])
        for index, counts in enumerate(attempts):
            least = _INVOLVED * max(counts.values(), default=0)
            self._hosts[index] = self._hosts[index] or {host for host, count in counts.items() if count >= least}

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Each row's index into the ranges, or OUTSIDE. An idle row or a bystander's within a range is ACROSS."""
        found, is_idle = self._overlapped(rows), are_idle(rows)
        for row in np.flatnonzero(found != OUTSIDE):
            if is_idle[row] or (rows["high"][row], rows["low"][row]) not in self._hosts[found[row]]:
                found[row] = ACROSS
        self._ranges.used.update(found[found >= 0].tolist())
        return found

    def _overlapped(self, rows: np.ndarray) -> np.ndarray:
        latest = np.searchsorted(self._ranges.starts, rows["time"] + PERIOD) - 1
        return np.where((latest >= 0) & (rows["time"] < self._ranges.ends[latest]), latest, OUTSIDE)
