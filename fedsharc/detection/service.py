"""What a sensor on a live input does between packets: it takes up a new model, and shows how it is doing."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.core.prometheus import Sample
from fedsharc.core.version import __version__
from fedsharc.detection.alerting import Alerting
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector, load_model
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.thresholds import why_silent

_LOOK_SECONDS = 1.0
_log = logging.getLogger(__name__)


class ModelWatch:
    """For a site's link, which promotion moves, and for a folder that is copied over."""

    def __init__(self, folder: Path, detector: Detector, take_up: Callable[[Detector], None]) -> None:
        self._folder, self._name, self._take_up = folder, detector.name, take_up
        self._seen: object = None
        self._due = 0.0

    def look(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _LOOK_SECONDS
        try:
            state = [
                (file.name, file.stat().st_ino, file.stat().st_mtime_ns) for file in sorted(self._folder.iterdir())
            ]
        except OSError:
            return  # it is being replaced
        if state == self._seen:
            return
        self._seen = state
        try:
            if (new := load_model(self._folder)).name != self._name:
                if silent := why_silent(new):
                    raise InputError(f"The model {new.name} cannot raise an alert: {silent}.")
                self._take_up(new)
                self._name = new.name
                _log.info("The model is now %s.", new.name)
        except (InputError, OSError) as error:
            _log.warning("%s The sensor keeps the model %s.", error, self._name)


def samples_of(traffic: CaptureTraffic | DeviceTraffic, raised: Alerting | None) -> Iterator[Sample]:
    capture = traffic.capture
    yield Sample(
        "sensor_info", "Its release and its model.", 1, {"version": __version__, "model": traffic.detector.name}
    )
    yield Sample("sensor_packets_total", "Read so far.", capture.packets)
    yield Sample("sensor_last_packet_seconds", "The time that the latest one carried.", capture.latest / 1e9)
    for reason, count in list(capture.skipped.items()):
        yield Sample(
            "sensor_skipped_total", "Frames, lines or files that could not be used.", count, {"reason": reason}
        )
    if raised:
        yield Sample("sensor_open_incidents", "Those that have not ended.", raised.open())
        for name, count in list(raised.by_class.items()):
            yield Sample(
                "sensor_incidents_total", "Incidents that were opened, or alerts on rows.", count, {"class": name}
            )
