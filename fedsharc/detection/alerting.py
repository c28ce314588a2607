"""Which way alerts are raised: as incidents among a capture's devices, or row by row."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.detection.alerts import Alerts
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.log_files import Log, OpenEvents, Untold, beside
from fedsharc.detection.scored import Traffic
from fedsharc.detection.sensor.events import EventLog
from fedsharc.detection.sensor.running import AlertOptions, corroborating, suspect_below, watching
from fedsharc.detection.table_traffic import TableTraffic
from fedsharc.detection.thresholds import FALSE_ALARMS, Thresholds, even_thresholds, own_thresholds, stored_thresholds

__all__ = ["AlertOptions", "Alerting", "alerting"]


@dataclass(frozen=True)
class Alerting:
    basis: str  # for the user, before the start
    tally: Callable[[], str]  # and after the end
    use: Callable[[Detector], None]  # another model from now on. Raises InputError, and keeps the old, if it cannot
    untold: Callable[[], Untold]
    open: Callable[[], int]
    by_class: Counter[str]
    alerts: Alerts | None = None  # that each scored batch must go to. Incidents listen to the traffic itself.


@contextmanager
def alerting(
    detector: Detector, traffic: Traffic, options: AlertOptions, out: Log, log_file: Path | None = None
) -> Iterator[Alerting]:
    """Within the block, `detect` writes JSON lines to `out`. What must outlast a sensor is kept beside `log_file`."""
    live = traffic if isinstance(traffic, CaptureTraffic | DeviceTraffic) and traffic.capture.is_live else None
    if isinstance(traffic, DeviceTraffic):
        if live and log_file and not options.baseline:
            options = replace(options, baseline=beside(log_file, "baseline"))
        way = _of_devices(detector, traffic, options, EventLog(detector, out, log_file))
    elif options.baseline:
        raise InputError("--baseline: it takes a capture, and a model that was trained on captures. Remove it.")
    elif isinstance(traffic, CaptureTraffic) and traffic.is_of_testbed and options.false_alarms is None:
        way = _corroborated(detector, traffic, options, EventLog(detector, out))
    else:
        way = _of_rows(detector, options, out)
    kept = None
    with way as raised:
        if live and log_file:
            if recovered := (kept := OpenEvents(beside(log_file, "open"), raised.untold)).recover(out):
                traffic.notes.append(f"The last sensor was cut off. Its open incidents have been written: {recovered}.")
            live.chores.append(kept.save_if_due)
        yield raised
    if kept:
        kept.clear()


@contextmanager
def _of_devices(detector: Detector, traffic: DeviceTraffic, options: AlertOptions, log: EventLog) -> Iterator[Alerting]:
    def use(new: Detector) -> None:
        sensor.use(new, suspect_below(new, options))
        log.detector = new

    def tally() -> str:
        return (
            f"{sensor.rows['all']:,} device rows, {sensor.rows['suspect']:,} suspect, of which "
            f"{sensor.rows['excused']:,} were usual for their device. {_incidents(log)}"
        )

    with watching(detector, traffic, options, log.write) as sensor:
        untold = partial(log.untold, sensor.incidents)
        yield Alerting(_baseline_basis(options), tally, use, untold, sensor.incidents.__len__, log.incidents)


@contextmanager
def _corroborated(
    detector: Detector, traffic: CaptureTraffic, options: AlertOptions, log: EventLog
) -> Iterator[Alerting]:
    def thresholds_of(model: Detector) -> Thresholds:
        return _own_thresholds(model, options) or even_thresholds(model)

    def tally() -> str:
        suspect, borne_out = check.rows["suspect"], check.rows["corroborated"]
        return f"{suspect:,} rows were suspect, and {borne_out:,} borne out. {_incidents(log)}"

    with corroborating(detector, traffic, thresholds_of(detector), options, log.write) as check:
        basis = (
            f"{check.thresholds.basis}. This model knows one testbed, so it tells only of plain attacks. "
            "One that is trained on your own captures sees more"
        )
        untold, count = partial(log.untold, check.incidents), check.incidents.__len__
        yield Alerting(basis, tally, lambda new: check.use(new, thresholds_of(new)), untold, count, log.incidents)


@contextmanager
def _of_rows(detector: Detector, options: AlertOptions, out: Log) -> Iterator[Alerting]:
    def thresholds_of(model: Detector) -> Thresholds:
        return _own_thresholds(model, options) or stored_thresholds(model, options.false_alarms)

    with Alerts(detector, thresholds_of(detector), options.group_seconds, out) as alerts:
        yield Alerting(
            alerts.thresholds.basis,
            lambda: _row_alerts(alerts),
            lambda new: alerts.use(new, thresholds_of(new)),
            alerts.untold,
            lambda: len(alerts.untold()),
            alerts.by_class,
            alerts,
        )


def _own_thresholds(detector: Detector, options: AlertOptions) -> Thresholds | None:
    if not (ordinary := options.benign):
        return None
    if isinstance(ordinary, CaptureTraffic):
        ordinary.detector = detector
    elif isinstance(ordinary, TableTraffic) and ordinary.detector is not detector:
        ordinary = TableTraffic(detector, ordinary.source)
    return own_thresholds(detector, ordinary, FALSE_ALARMS if options.false_alarms is None else options.false_alarms)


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
