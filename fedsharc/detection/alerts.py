"""Which rows raise an alert or a drift notice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.layouts.layout import DESTINATION, SOURCE
from fedsharc.data.readers.columns import as_texts
from fedsharc.detection import eve
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import are_foreign
from fedsharc.detection.groups import Clock, Groups, Sighting
from fedsharc.detection.log_files import Event, Log, Untold, write_event
from fedsharc.detection.scored import Scored
from fedsharc.detection.thresholds import Thresholds, benign_class, likeliest_attacks

_SOURCES = (SOURCE, "Source IP", "IPV4_SRC_ADDR")
_DESTINATIONS = (DESTINATION, "Destination IP", "Dst IP", "IPV4_DST_ADDR")
_RECENT = 50  # rows. If most of them are foreign, this is not the network that the model knows.
_DRIFT_SECONDS = 3600


class Alerts:
    """Writes JSON lines. Leaving its `with` block writes the repeats that were still being counted."""

    def __init__(self, detector: Detector, thresholds: Thresholds, group_seconds: float, out: Log) -> None:
        self._out, self._recent, self.clock = out, np.zeros(0, bool), Clock()
        self._attacks = Groups(group_seconds, partial(self._write, eve.alert))
        self._drift = Groups(max(group_seconds, _DRIFT_SECONDS), partial(self._write, eve.drift_notice))
        self.lines, self.rows = Counter[str](), Counter[str]()  # by event type
        self.by_class = Counter[str]()
        self.use(detector, thresholds)

    def use(self, detector: Detector, thresholds: Thresholds) -> None:
        self.__exit__()
        self._detector, self.thresholds, self._benign = detector, thresholds, benign_class(detector)

    def untold(self) -> Untold:
        return {
            (describe, group.label, group.time, group.destination, group.rows): partial(
                describe, self._detector, self.thresholds.ranges, group
            )
            for describe, groups in ((eve.alert, self._attacks), (eve.drift_notice, self._drift))
            for group in groups.untold()
        }

    def __enter__(self) -> Alerts:
        return self

    def __exit__(self, *_: object) -> None:
        self._attacks.flush()
        self._drift.flush()

    def add(self, scored: Scored, is_far: np.ndarray) -> None:
        if not len(is_far):
            return
        labels, times = likeliest_attacks(scored.probabilities, self._benign), self.clock.times(scored)
        is_suspect = self.thresholds.are_passed(self._detector, scored)
        bundle = self._detector.bundle
        is_foreign = is_far & are_foreign(self.thresholds.ranges, scored.values, bundle.model.features, bundle.layout)
        # A row that is far in any other way may be an attack that is stronger than those in training.
        is_doubted = is_foreign | (self._amid_drift(is_foreign) & ~is_far)
        has_drifted = np.where(is_suspect, is_doubted, is_far)
        destinations = scored.column(*_DESTINATIONS)
        self._group(self._attacks, scored, is_suspect & ~has_drifted, labels, times, destinations)
        # Of drifted rows, only whether they look like an attack is worth telling apart.
        self._group(self._drift, scored, has_drifted, is_suspect.astype(int), times, None)

    def _amid_drift(self, is_foreign: np.ndarray) -> np.ndarray:
        history = np.concatenate([self._recent, is_foreign])
        so_far, ends = np.concatenate([[0], history.cumsum()]), np.arange(len(self._recent), len(history)) + 1
        starts, self._recent = np.maximum(ends - _RECENT, 0), history[-_RECENT:]
        return so_far[ends] - so_far[starts] > _RECENT / 2

    def _group(
        self,
        groups: Groups,
        scored: Scored,
        chosen: np.ndarray,
        labels: np.ndarray,
        times: np.ndarray,
        targets: pa.Array | None,
    ) -> None:
        def see(row: int) -> Sighting:
            addresses = (_cell(scored.column(*names), row) for names in (_SOURCES, _DESTINATIONS))
            cells = {name: _cell(scored.column(name), row) or "" for name in self._detector.bundle.layout.categorical}
            found = scored.values[row].copy(), scored.probabilities[row].copy()
            return Sighting(
                int(labels[row]), int(times[row]), int(times[row]), 1, next(addresses), next(addresses), *found, cells
            )

        periods, rows = groups.periods(times), np.flatnonzero(chosen)
        places = np.zeros(len(times), int) if targets is None else as_texts(targets).indices.to_numpy()
        keys = np.stack([places[rows], labels[rows], periods[rows]])
        order = np.lexsort(keys)
        alike = np.split(rows[order], np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1) if len(rows) else []
        for members in sorted(alike, key=lambda members: members[0]):
            groups.enter(periods[members[0]])
            groups.add(members, labels[members[0]], _cell(targets, members[0]), see, int(times[members].max()))
        groups.enter(periods[-1])

    def _write(self, describe: Callable[..., Event], sighting: Sighting) -> None:
        write_event(self._out, event := describe(self._detector, self.thresholds.ranges, sighting))
        self.lines[event["event_type"]] += 1
        self.rows[event["event_type"]] += sighting.rows
        self.by_class[event["fedsharc"].get("class", "drift")] += 1


def _cell(column: pa.Array | None, row: int) -> str | None:
    cell = None if column is None else column[row].as_py()
    return None if cell in (None, "") else str(cell)
