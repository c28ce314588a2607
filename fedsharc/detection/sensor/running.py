"""A sensor from start to end: set up on a capture, with its threshold and baseline, and wound up however it stops."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.scored import Traffic
from fedsharc.detection.sensor.baseline import Baseline
from fedsharc.detection.sensor.corroboration import Corroboration
from fedsharc.detection.sensor.incidents import Incidents, Report
from fedsharc.detection.sensor.watch import Sensor
from fedsharc.detection.thresholds import Thresholds, stored_thresholds
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor

SUSPECT_BELOW = 0.2  # probability of being benign
_SAVED_EVERY = 60  # seconds


@dataclass(frozen=True)
class AlertOptions:
    """As the options of `detect`."""

    benign: Traffic | None = None
    baseline: Path | None = None
    false_alarms: float | None = None
    group_seconds: float = 300


def suspect_below(detector: Detector, options: AlertOptions) -> float:
    rate = options.false_alarms
    return SUSPECT_BELOW if rate is None else stored_thresholds(detector, rate).by_class[0]


@contextmanager
def watching(detector: Detector, traffic: DeviceTraffic, options: AlertOptions, report: Report) -> Iterator[Sensor]:
    """Within the block, going through the traffic raises its incidents."""
    threshold, file = suspect_below(detector, options), options.baseline
    baseline = Baseline.load(file) if file else Baseline()
    if options.benign:
        if not isinstance(options.benign, DeviceTraffic):
            raise InputError(
                f"{options.benign.title}: is a table, which does not say who talked to whom. Give --benign a capture."
            )
        for periods in Extractor(traffic.capture.home_nets).periods(
            Capture(options.benign.files, ordinary_only=True).batches()
        ):
            baseline.vouch_for(periods)
    sensor, saved = Sensor(detector, threshold, baseline, Incidents(options.group_seconds, report)), -float("inf")

    def save_if_due(_: object = None) -> None:
        nonlocal saved
        if file and time.monotonic() - saved >= _SAVED_EVERY:
            baseline.save(file)
            saved = time.monotonic()

    save_if_due()  # a file that cannot be written should show now
    traffic.listeners += [sensor.add, save_if_due]
    try:
        yield sensor
    finally:
        if file:
            baseline.save(file)
        sensor.incidents.end_all()


@contextmanager
def corroborating(
    detector: Detector, traffic: CaptureTraffic, thresholds: Thresholds, options: AlertOptions, report: Report
) -> Iterator[Corroboration]:
    """The same for a model of CICIoT2023's windows."""
    check = Corroboration(
        detector, thresholds, Extractor(traffic.capture.home_nets), Incidents(options.group_seconds, report)
    )
    traffic.listeners.append(check.add)
    try:
        yield check
    finally:
        check.finish()
        check.incidents.end_all()
