"""`fedsharc explain` on a capture: the sensor runs over it, and each device's packets are counted over time."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.core.errors import InputError
from fedsharc.detection.detector import Detector
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.sensor.events import describe, in_words
from fedsharc.detection.sensor.incident import Incident
from fedsharc.detection.sensor.incidents import ENDED, OPENED
from fedsharc.detection.sensor.running import AlertOptions, watching
from fedsharc.packets.devices.memory import PERIOD
from fedsharc.packets.devices.state import IN, OUT, PACKETS
from fedsharc.packets.records import address_text, mac_text
from fedsharc.reports.timelines import CaptureStory, ShownIncident, Timeline

_MAX_INCIDENTS, _MAX_DEVICES, _MAX_BINS = 50, 40, 400
_MAX_CELLS = 10**6  # of devices and bins, while counting
_WEIGHTS = 6
_DEVICE = ["high", "low", "mac"]


def tell_story(detector: Detector, traffic: DeviceTraffic, options: AlertOptions) -> CaptureStory:
    opened, counted, width = list[Incident](), list[pd.DataFrame](), PERIOD
    with watching(detector, traffic, options, lambda incident, state, _: opened.extend([incident] * (state == OPENED))):
        for rows in (periods.rows for periods in traffic.periods() if len(periods.rows)):
            packets = {"sent": rows["counts"][:, OUT, PACKETS], "received": rows["counts"][:, IN, PACKETS]}
            counted.append(pd.DataFrame({name: rows[name] for name in (*_DEVICE, "time")} | packets))
            if sum(map(len, counted)) > _MAX_CELLS:
                counts, width = _binned(counted, width)
                counted = [
                    counts[
                        counts.set_index(["high", "low"]).index.isin(
                            _by_packets(counts)[: _MAX_CELLS // _MAX_BINS // 2]
                        )
                    ]
                ]
    if not counted:
        raise InputError(f"{traffic.title}: has no packet of a local device. Name their network with --home-net.")
    counts, width = _binned(counted, width)
    edges = np.arange(counts.time.min(), counts.time.max() + 2 * width, width)
    shown = [_shown(detector, number, incident) for number, incident in enumerate(opened[:_MAX_INCIDENTS], 1)]
    devices = {address_text(*address): address for address in _by_packets(counts)}
    parts = {name: list[tuple[ShownIncident, str]]() for name in devices}
    for each, incident in zip(shown, opened, strict=False):
        targets = each.event["dest_ips"] if incident.target else []
        for name, part in [(incident.attacker, "attacker"), *((target, "target") for target in targets)]:
            parts.get(name or "", []).append((each, part))

    def timeline(name: str) -> Timeline:
        own = counts[(counts.high == devices[name][0]) & (counts.low == devices[name][1])]
        packets = (
            np.bincount((own.time - edges[0]) // width, own[side], len(edges) - 1) for side in ("sent", "received")
        )
        return Timeline(
            name if any(devices[name]) else "Without an address",
            mac_text(own.mac.max()),
            next(packets),
            next(packets),
            parts[name],
        )

    return CaptureStory(
        title=Path(traffic.title).name,
        model=detector.name,
        packets=traffic.capture.packets,
        edges=edges.astype("datetime64[ns]"),
        incidents=shown,
        incident_count=len(opened),
        timelines=list(map(timeline, sorted(devices, key=lambda name: not parts[name])[:_MAX_DEVICES])),
        device_count=len(devices),
        notes=traffic.notes,
    )


def _binned(counted: list[pd.DataFrame], width: int) -> tuple[pd.DataFrame, int]:
    counts = pd.concat(counted)
    while (counts.time.max() - counts.time.min()) // width > _MAX_BINS:
        width *= 2
    return counts.assign(time=counts.time // width * width).groupby([*_DEVICE, "time"], as_index=False).sum(), width


def _by_packets(counts: pd.DataFrame) -> list[tuple[int, int]]:
    return (
        counts.groupby(["high", "low"])[["sent", "received"]]
        .sum()
        .sum(axis=1)
        .sort_values(ascending=False)
        .index.tolist()
    )


def _shown(detector: Detector, number: int, incident: Incident) -> ShownIncident:
    weights = {}
    if verdict := incident.verdict:
        shap = detector.shap_values(verdict.values[None])[0, :, verdict.label]
        for index in np.argsort(-np.abs(shap))[:_WEIGHTS]:
            weights[in_words(detector, detector.bundle.model.features[index], verdict.values[index])] = float(
                shap[index]
            )
    event = describe(detector, incident, ENDED, incident.until)["fedsharc"]
    return ShownIncident(
        number, event, np.datetime64(incident.since, "ns"), np.datetime64(incident.until, "ns"), weights
    )
