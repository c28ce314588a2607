"""Which way alerts are raised: as incidents among a capture's devices, or row by row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from fedsharc.core.errors import InputError
from fedsharc.detection.alerts import Alerts
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.scored import Traffic
from fedsharc.detection.sensor.events import EventLog
from fedsharc.detection.sensor.running import AlertOptions, corroborating, watching
from fedsharc.detection.thresholds import FALSE_ALARMS, even_thresholds, own_thresholds, stored_thresholds

__all__ = ["AlertOptions", "Alerting", "alerting"]


@dataclass(frozen=True)
class Alerting:
    basis: str  # for the user, before the start
    tally: Callable[[], str]  # and after the end
    alerts: Alerts | None = None  # that each scored batch must go to. Incidents listen to the traffic itself.


@contextmanager
def alerting(
    detector: Detector, traffic: Traffic, options: AlertOptions, out: IO[bytes], log_file: Path | None = None
) -> Iterator[Alerting]:
    """Within the block, `detect` writes JSON lines to `out`. A live sensor's baseline is kept beside `log_file`."""
    log = EventLog(detector, out)
    if isinstance(traffic, DeviceTraffic):
        if traffic.capture.is_live and log_file and not options.baseline:
            options = replace(options, baseline=log_file.with_name(f"{log_file.name}.baseline"))
        with watching(detector, traffic, options, log.write) as sensor:
            yield Alerting(
                _baseline_basis(options),
                lambda: (
                    f"{sensor.rows['all']:,} device rows, {sensor.rows['suspect']:,} suspect, of which "
                    f"{sensor.rows['excused']:,} were usual for their device. {_incidents(log)}"
                ),
            )
        return
    if options.baseline:
        raise InputError("--baseline: it takes a capture, and a model that was trained on captures. Remove it.")
    rate = FALSE_ALARMS if options.false_alarms is None else options.false_alarms
    own = options.benign and own_thresholds(detector, options.benign, rate)
    if isinstance(traffic, CaptureTraffic) and traffic.is_of_testbed and options.false_alarms is None:
        thresholds = own or even_thresholds(detector)
        with corroborating(detector, traffic, thresholds, options, log.write) as check:
            yield Alerting(
                f"{thresholds.basis}. This model knows one testbed, so it tells only of plain attacks. "
                "One that is trained on your own captures sees more",
                lambda: (
                    f"{check.rows['suspect']:,} rows were suspect, and {check.rows['corroborated']:,} borne out. "
                    + _incidents(log)
                ),
            )
        return
    thresholds = own or stored_thresholds(detector, options.false_alarms)
    with Alerts(detector, thresholds, options.group_seconds, out) as alerts:
        yield Alerting(thresholds.basis, lambda: _row_alerts(alerts), alerts)


def _baseline_basis(options: AlertOptions) -> str:
    source = f"{options.benign.title} and from " if options.benign else ""
    kept = f"kept in {options.baseline}" if options.baseline else "not kept without --baseline"
    return f"What is usual for each device is learned from {source}the traffic as it comes, and {kept}"


def _incidents(log: EventLog) -> str:
    classes = ", ".join(f"{name} {count:,}" for name, count in log.incidents.most_common())
    return f"Incidents: {log.incidents.total():,}" + f" ({classes}), in {log.lines:,} lines" * bool(classes) + "."


def _row_alerts(alerts: Alerts) -> str:
    unread = (
        f"\nNote: {alerts.clock.unread:,} rows have no time in ISO 8601 with a zone, and took an earlier row's, or now."
    )
    return (
        f"Alerts: {alerts.lines['alert']:,}, for {alerts.rows['alert']:,} rows. "
        f"Drift notices: {alerts.lines['anomaly']:,}, for {alerts.rows['anomaly']:,} rows."
    ) + unread * bool(alerts.clock.unread)
