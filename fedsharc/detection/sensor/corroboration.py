"""Alerts of a model of CICIoT2023's windows, on a capture.

Such a model takes much of a strange network's traffic for attacks, and a window names no culprit. So its verdict counts
only where a device's contacts plainly show an attack too, among the hosts of those windows.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from fedsharc.data.layouts.window_rules import FLOODS, SHORT
from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Scored
from fedsharc.detection.sensor.culprits import FLOOD, GUESSING, SCAN, SPOOFING, SWEEP, contacts_by_row, find_culprits
from fedsharc.detection.sensor.incident import Suspicion, Verdict
from fedsharc.detection.sensor.incidents import Incidents
from fedsharc.detection.sensor.watch import hand_over
from fedsharc.detection.thresholds import Thresholds, benign_class
from fedsharc.packets.devices.extractor import Extractor, Periods
from fedsharc.packets.devices.features import are_idle, feature_values
from fedsharc.packets.devices.memory import MINUTE, PERIOD
from fedsharc.packets.records import Batch, join, pick
from fedsharc.packets.windows import Stretch, main_packets

_MAX_WAITING = 2**16  # windows
_FAILING = 0.6
_CATEGORIES = {FLOOD: FLOODS, SCAN: ["Recon"], SWEEP: ["Recon"], GUESSING: ["BruteForce"], SPOOFING: ["Spoofing"]}


class Corroboration:
    def __init__(self, detector: Detector, thresholds: Thresholds, extractor: Extractor, incidents: Incidents) -> None:
        self._extractor, self.incidents, self.rows = extractor, incidents, Counter[str]()  # suspect and corroborated
        self.use(detector, thresholds)

    def use(self, detector: Detector, thresholds: Thresholds) -> None:
        self._detector, self.thresholds = detector, thresholds
        self._benign, model = benign_class(detector), detector.bundle.model
        kinds = [
            ("time", "i8"),
            ("hosts", "i8", 2),
            ("values", "f4", len(model.features)),
            ("probabilities", "f4", len(model.classes)),
        ]
        self._waiting = np.zeros(0, kinds)  # the suspect windows of the last minute that no incident has taken

    def add(self, stretch: Stretch, scored: Scored | None) -> None:
        if scored:
            self._waiting = join([self._waiting[-_MAX_WAITING:], self._suspects(stretch, scored)])
        for periods in self._extractor.add(Batch(stretch.packets, stretch.silent_until)):
            self._corroborate(periods)

    def finish(self) -> None:
        self._corroborate(self._extractor.finish())

    def _suspects(self, stretch: Stretch, scored: Scored) -> np.ndarray:
        chosen = self.thresholds.are_passed(self._detector, scored)
        sources, destinations = main_packets(stretch.packets, SHORT)
        found = np.zeros(chosen.sum(), self._waiting.dtype)
        found["time"], found["values"] = stretch.packets["time"][::SHORT][chosen] // 1000 * 1000, scored.values[chosen]
        found["hosts"] = np.column_stack(
            [stretch.packets["source_low"][sources], stretch.packets["destination_low"][destinations]]
        )[chosen]
        found["probabilities"] = scored.probabilities[chosen]
        self.rows["suspect"] += len(found)
        return found

    def _corroborate(self, periods: Periods) -> None:
        found, is_left = [], np.ones(len(self._waiting), bool)
        busy = np.flatnonzero(~are_idle(periods.rows)) if len(self._waiting) else np.zeros(0, int)
        failed_shares = feature_values(pick(periods.rows, busy), ["failed_share"])[:, 0]
        for index, places in contacts_by_row(periods.contacts, busy):
            row, contacts = periods.rows[index], pick(periods.contacts, places)
            # A browser reaches as many hosts as a sweep, but they answer.
            mostly_fails = failed_shares[np.searchsorted(busy, index)] > _FAILING
            for kind in (SCAN, *[SWEEP] * bool(mostly_fails), FLOOD, GUESSING, SPOOFING):
                if culprits := list(find_culprits(kind, contacts, np.zeros(len(places), bool), must_be_plain=True)):
                    break
            for culprit in culprits:
                hosts, age = [row["low"], *culprit.contacts["source_low"]], row["time"] + PERIOD - self._waiting["time"]
                own = np.isin(self._waiting["hosts"], hosts).any(axis=1) & (age > 0) & (age <= MINUTE * PERIOD)
                if own.any():
                    found.append(
                        Suspicion(
                            culprit,
                            row,
                            replace(self._verdict(self._waiting[own], culprit.kind), rows=int((own & is_left).sum())),
                        )
                    )
                    is_left &= ~own
        self.rows["corroborated"] += int((~is_left).sum())
        self._waiting = self._waiting[is_left & (np.abs(periods.time - self._waiting["time"]) <= MINUTE * PERIOD)]
        hand_over(found, self.incidents, periods.time)

    def _verdict(self, windows: np.ndarray, kind: str) -> Verdict:
        """Of the window that is surest of the likeliest class, among the model's classes for that kind of attack."""
        bundle, likelihoods = self._detector.bundle, windows["probabilities"].sum(axis=0)
        category = bundle.layout.class_of_label("category")
        fits = np.array([category.get(name) in _CATEGORIES[kind] for name in bundle.model.classes])
        label = int(np.where(fits if fits.any() else np.arange(len(fits)) != self._benign, likelihoods, -1).argmax())
        surest = windows[windows["probabilities"][:, label].argmax()]
        return Verdict(self._detector, label, surest["values"].copy(), surest["probabilities"].copy())
