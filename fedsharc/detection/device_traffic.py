"""A capture as device rows with their predictions, for a model of such rows."""

from collections.abc import Callable, Iterator

from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Scored
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor, Periods
from fedsharc.packets.devices.features import as_table, row_schema


class DeviceTraffic:
    def __init__(self, detector: Detector, capture: Capture) -> None:
        self._detector, self.capture, self._extractor = detector, capture, Extractor(capture.home_nets)
        self.title, self.files, self.schema, self.notes = capture.title, capture.files, row_schema(), list[str]()
        self.listeners: list[Callable[[Periods], None]] = []  # each gets all periods, as they end

    def periods(self) -> Iterator[Periods]:
        for periods in self._extractor.periods(self.capture.batches()):
            for listen in self.listeners:
                listen(periods)
            yield periods

    def __iter__(self) -> Iterator[Scored]:
        for rows in (as_table(periods.rows) for periods in self.periods() if len(periods.rows)):
            values = self._detector.values(rows, {name: name for name in self._detector.bundle.model.features})
            yield Scored(rows, values, self._detector.probabilities(values))
