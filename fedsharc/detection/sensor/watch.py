"""The sensor: the model suspects a device's row, its contacts name the culprits, and the baseline excuses or adds."""

from collections import Counter
from itertools import groupby
from operator import itemgetter

import numpy as np

from fedsharc.detection.detector import Detector
from fedsharc.detection.sensor import incident, novelty
from fedsharc.detection.sensor.baseline import Baseline
from fedsharc.detection.sensor.culprits import Culprit, contacts_by_row, find_culprits
from fedsharc.detection.sensor.incident import Suspicion, Verdict
from fedsharc.detection.sensor.incidents import Incidents
from fedsharc.detection.thresholds import benign_class
from fedsharc.packets.devices.extractor import Periods
from fedsharc.packets.devices.features import are_idle, feature_values
from fedsharc.packets.devices.memory import PERIOD
from fedsharc.packets.records import pick

_NOVELTIES = {
    novelty.NEW_SERVICE: incident.NEW_SERVICE,
    novelty.NEW_PEER: incident.NEW_PEER,
    novelty.NEW_NAME: incident.NEW_NAME,
    novelty.NEW_RATE: incident.NEW_RATE,
}
_LIKELY = 0.1  # a second class is looked into from this probability


class Sensor:
    def __init__(self, detector: Detector, threshold: float, baseline: Baseline, incidents: Incidents) -> None:
        self.baseline, self.incidents, self.rows = baseline, incidents, Counter[str]()  # all, suspect and excused
        self.use(detector, threshold)

    def use(self, detector: Detector, threshold: float) -> None:
        self._detector, self._threshold, self._benign = detector, threshold, benign_class(detector)

    def add(self, periods: Periods) -> None:
        busy = np.flatnonzero(~are_idle(periods.rows))
        values = feature_values(pick(periods.rows, busy), self._detector.bundle.model.features)
        probabilities, are_suspect = self._detector.probabilities(values), np.zeros(len(periods.rows), bool)
        are_suspect[busy] = probabilities[:, self._benign] < self._threshold
        verdicts = self.baseline.judge(periods, are_suspect)
        self.rows.update(all=len(periods.rows), suspect=int(are_suspect.sum()))
        found = []
        for row, places in contacts_by_row(periods.contacts, np.flatnonzero(are_suspect)):
            scored, is_usual = np.searchsorted(busy, row), verdicts[places] == novelty.USUAL
            own = self._suspicions(
                periods.rows[row], pick(periods.contacts, places), is_usual, values[scored], probabilities[scored]
            )
            found += [(row, each) for each in own]
            self.rows["excused"] += not own and bool(is_usual.any())
        for place in np.flatnonzero(verdicts < novelty.USUAL):
            contacts = periods.contacts[place : place + 1]
            row = int(contacts["row"][0])
            found.append((row, Suspicion(Culprit(_NOVELTIES[verdicts[place]], contacts), periods.rows[row], None)))
        hand_over([each for _, each in sorted(found, key=itemgetter(0))], self.incidents, periods.time)

    def _suspicions(
        self, row: np.void, contacts: np.ndarray, is_usual: np.ndarray, values: np.ndarray, probabilities: np.ndarray
    ) -> list[Suspicion]:
        """Of the likeliest class that the contacts bear out."""
        attacks = [label for label in np.argsort(-probabilities).tolist() if label != self._benign]
        for label in [attacks[0], *(label for label in attacks[1:] if probabilities[label] >= _LIKELY)]:
            if culprits := list(find_culprits(self._detector.classes[label], contacts, is_usual)):
                return [
                    Suspicion(culprit, row, Verdict(self._detector, label, values.copy(), probabilities.copy()))
                    for culprit in culprits
                ]
        return []


def hand_over(suspicions: list[Suspicion], incidents: Incidents, now: int) -> None:
    """Period by period, so that the lines are the same however the input was cut up."""
    for start, own in groupby(suspicions, lambda suspicion: int(suspicion.row["time"])):
        incidents.advance(start)
        for suspicion in sorted(own, key=lambda suspicion: suspicion.verdict is None):
            incidents.add(suspicion)
        incidents.advance(start + PERIOD)
    incidents.advance(now)
