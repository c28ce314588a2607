"""A capture as device rows with their predictions, for a model of such rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Scored
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor, Periods
from fedsharc.packets.devices.features import as_table, feature_values, row_schema
from fedsharc.packets.records import Batch


class DeviceTraffic:
    def __init__(self, detector: Detector, capture: Capture) -> None:
        self.detector, self.capture, self._extractor = detector, capture, Extractor(capture.home_nets)
        self.title, self.files, self.notes = capture.title, capture.files, list[str]()
        self.listeners: list[Callable[[Periods], None]] = []  # each gets all periods, as they end
        self.chores: list[Callable[[], None]] = []  # for when all that has come has been dealt with

    @property
    def schema(self) -> pa.Schema:
        return row_schema()

    def check_successor(self, detector: Detector) -> None:
        if not detector.bundle.layout.is_of_devices:
            raise InputError(f"The model {detector.name} takes another kind of rows. Restart `detect` to use it.")

    def periods(self) -> Iterator[Periods]:
        for periods in self._extractor.periods(self._batches()):
            for listen in self.listeners:
                listen(periods)
            yield periods

    def _batches(self) -> Iterator[Batch]:
        for batch in self.capture.batches():
            yield batch
            for chore in self.chores:
                chore()

    def __iter__(self) -> Iterator[Scored]:
        for rows in (periods.rows for periods in self.periods() if len(periods.rows)):
            values = feature_values(rows, self.detector.bundle.model.features)
            yield Scored(self.detector, partial(as_table, rows), values, self.detector.probabilities(values))
