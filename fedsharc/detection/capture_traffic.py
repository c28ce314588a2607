"""Scores a capture as it arrives, in the windows that the model was trained on.

The publishers' rows show a model floods only in long windows, and all else only in short ones. So the packets are
scored in both. A long window's verdict stands if it is a flood and looks like that flood's training rows: nothing
else was ever seen at that size, so the model's word alone is worth little. Otherwise its short windows speak.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.core.parallel import map_in_order
from fedsharc.core.records import Arrays
from fedsharc.data.layouts.layout import PACKET_LAYOUT, load_layout
from fedsharc.data.layouts.window_rules import LONG, SHORT, comes_from_packets
from fedsharc.data.readers.columns import narrow
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import Ranges
from fedsharc.detection.pace import flood_classes
from fedsharc.detection.scored import Scored
from fedsharc.packets.capture import Capture
from fedsharc.packets.windows import Stretch, row_schema, stretches, summarise_windows

_JUDGED_ON = "judged_on"  # the size of the window whose verdict a row has
_MAX_UNUSUAL = 2  # features of a flood may lie outside its usual range, as a spoofed time to live does
_ROUNDING = 0.01
_SHORTEST_FRAME = 60


class CaptureTraffic:
    def __init__(self, detector: Detector, capture: Capture) -> None:
        layout = detector.bundle.layout
        if not comes_from_packets(layout):
            lacking = [name for name in layout.columns if name not in load_layout(PACKET_LAYOUT).columns]
            raise InputError(
                f"{capture.title}: is a capture, but the model was trained on {layout.name}, whose columns cannot be "
                f"computed from packets here ({', '.join((lacking or layout.columns)[:4])} and others come from "
                "another extractor). Give a table of that layout, or a model that was trained on captures."
            )
        self.detector, self.capture, self._window = detector, capture, layout.window or SHORT
        self.title, self.notes = capture.title, list[str]()
        self.files, self.is_of_testbed = capture.files, not layout.window
        self._has_long_windows = _knows_long_windows(detector)
        self.listeners: list[Callable[[Stretch, Scored | None], None]] = []  # each gets all packets, in order
        self.chores: list[Callable[[], None]] = []  # for when all that has come has been dealt with

    @property
    def schema(self) -> pa.Schema:
        return row_schema().append(pa.field(_JUDGED_ON, pa.int64()))

    def check_successor(self, detector: Detector) -> None:
        layout = detector.bundle.layout
        is_alike = comes_from_packets(layout) and layout.window == self.detector.bundle.layout.window
        if not is_alike or _knows_long_windows(detector) != self._has_long_windows:
            raise InputError(f"The model {detector.name} takes another kind of rows. Restart `detect` to use it.")

    def __iter__(self) -> Iterator[Scored]:
        arriving = stretches(self.capture, LONG if self._has_long_windows else self._window, self.is_of_testbed)
        # Working ahead on all cores would hold a live stream's rows back.
        for stretch, scored in (map_in_order if self.files else map)(self._judge, arriving):
            for listen in self.listeners:
                listen(stretch, scored)
            if scored:
                yield scored
            for chore in self.chores:
                chore()

    def _judge(self, stretch: Stretch) -> tuple[Stretch, Scored | None]:
        if not len(stretch.packets):
            return stretch, None
        if self.is_of_testbed:
            # The testbed was tapped on the wire. A host's own frames are captured before they are padded for it.
            stretch.packets["length"] = np.maximum(stretch.packets["length"], _SHORTEST_FRAME)
        columns, values, probabilities = self._score(stretch, self._window)
        judged_on = np.full(len(values), self._window)
        if self._has_long_windows:
            _, long_values, long_probabilities = self._score(stretch, LONG)
            within = np.arange(len(values)) // (LONG // SHORT)
            flooded = are_floods(self.detector, long_values, long_probabilities)[within]
            values[flooded], probabilities[flooded] = long_values[within[flooded]], long_probabilities[within[flooded]]
            judged_on[flooded] = LONG

        def rows() -> pa.RecordBatch:
            return stretch.rows(self._window, columns).append_column(_JUDGED_ON, pa.array(judged_on))

        return stretch, Scored(self.detector, rows, values, probabilities)

    def _score(self, stretch: Stretch, window: int) -> tuple[Arrays, np.ndarray, np.ndarray]:
        columns = summarise_windows(stretch.packets, window, stretch.time_before)
        features, profile = self.detector.bundle.model.features, self.detector.bundle.profile
        values = np.column_stack([narrow(np.asarray(columns[name], np.float64))[0] for name in features])
        if "Rate" in features:
            # Packets that outran the capture's clock have an infinite rate, which must not count as a missing one.
            is_instant = np.isposinf(columns["Rate"]) & (columns["Number"] > 1)
            values[is_instant, features.index("Rate")] = profile.reach[1, features.index("Rate")]
        return columns, values, self.detector.probabilities(values)


def _knows_long_windows(detector: Detector) -> bool:
    return not detector.bundle.layout.window and bool(flood_classes(detector).any())


def are_floods(detector: Detector, values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each long window, whether its verdict stands."""
    profile, predicted = detector.bundle.profile, probabilities.argmax(axis=1)
    usual = Ranges(profile.usual[0, predicted], profile.usual[1, predicted], profile.resolution)
    is_unusual = (usual.excess(values) > _ROUNDING) & ~usual.are_faster(values, detector.bundle.model.features)
    return flood_classes(detector)[predicted] & (is_unusual.sum(axis=1) <= _MAX_UNUSUAL)
