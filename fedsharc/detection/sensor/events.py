"""An incident as a line of Suricata's EVE log."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedsharc.detection import eve
from fedsharc.detection.detector import Detector
from fedsharc.detection.log_files import Log, Untold, write_event
from fedsharc.detection.sensor.evidence import keep_evidence
from fedsharc.detection.sensor.incident import Incident, Verdict
from fedsharc.detection.sensor.incidents import OPENED, Incidents
from fedsharc.detection.sensor.summaries import summary_of
from fedsharc.packets.records import address_text

_NAMED = 10  # targets or ports
_REASONS = 3


class EventLog:
    def __init__(self, detector: Detector, out: Log, evidence_beside: Path | None = None) -> None:
        self.detector, self._out, self._evidence_beside = detector, out, evidence_beside
        self.lines, self.incidents = 0, Counter[str]()  # by class

    def write(self, incident: Incident, state: str, now: int) -> None:
        write_event(self._out, event := describe(self.detector, incident, state, now))
        if self._evidence_beside:
            keep_evidence(self._evidence_beside, incident, event["fedsharc"]["class"])
        self.lines += 1
        self.incidents.update([event["fedsharc"]["class"]] * (state == OPENED))

    def untold(self, incidents: Incidents) -> Untold:
        return {
            (incident.name, incident.rows, incident.until): partial(describe, self.detector, incident, state, now)
            for incident, state, now in incidents.untold()
        }


def describe(detector: Detector, incident: Incident, state: str, now: int) -> dict[str, Any]:
    verdict, ports = incident.verdict, incident.ports
    detector = verdict.detector if verdict else detector
    name = detector.bundle.model.classes[verdict.label] if verdict else incident.kind
    severity = eve.ALERT_SEVERITY if verdict else eve.NOTICE_SEVERITY
    port_key = "src_port" if incident.is_from_service else "dest_port"
    standard = {"src_ip": incident.attacker, "dest_ip": incident.target, "proto": incident.protocol}
    own = {
        "incident": incident.name,
        "state": state,
        "class": name,
        "summary": summary_of(incident),
        "severity": severity,
        "since": eve.timestamp(incident.since // 1000),
        "until": eve.timestamp(incident.until // 1000),
        "raised": eve.timestamp(now // 1000),
        "src_mac": incident.mac,
        "via_mac": incident.via_mac,
        "sources": max(incident.sources, 1),
        "targets": incident.target_count,
        "dest_ips": [address_text(*target) for target, _ in incident.targets.most_common(_NAMED)],
        "dest_net": incident.target_network,
        "ports": None if incident.has_port_ranges or len(ports) > _NAMED else ports,
        "port_range": [ports[0], ports[-1]] if ports else None,
        "claimed": [address_text(*address) for address in sorted(incident.claimed)[:_NAMED]],
        "domain": incident.domain,
        "packets": incident.packets,
        "rows": incident.rows,
    }
    own |= (
        _grounds(detector, verdict)
        if verdict
        else {"reasons": ["it is new to the device's baseline, and has been kept up"]}
    )
    return {
        "timestamp": own["until"],
        "event_type": "alert",
        **_given(standard | {port_key: ports[0] if len(ports) == 1 else None}),
        "alert": eve.signature(name, severity),
        "fedsharc": _given(own) | eve.provenance(detector),
    }


def _grounds(detector: Detector, verdict: Verdict) -> dict[str, Any]:
    """The features that speak most for the class."""
    weights = detector.shap_values(verdict.values[None])[0, :, verdict.label]
    best = np.argsort(-weights)[:_REASONS]
    features = [eve.feature(detector, verdict.values, index) | {"shap": eve.rounded(weights[index])} for index in best]
    found = [(detector.bundle.model.features[index], verdict.values[index]) for index in best if weights[index] > 0]
    # That something was absent or happened once may sway a model, but tells an operator nothing.
    telling = [(name, value) for name, value in found if value > (0 if _is_share(name) else 1.5)]
    reasons = [in_words(detector, *each) for each in (telling if detector.bundle.layout.is_of_devices else ()) or found]
    return {"confidence": eve.rounded(verdict.probabilities[verdict.label]), "reasons": reasons, "features": features}


def in_words(detector: Detector, name: str, value: float) -> str:
    layout = detector.bundle.layout
    meaning = layout.descriptions.get(name, name)
    if not layout.is_of_devices:
        return f"{meaning}: {value:,.6g}"
    return f"{value:.0%} {meaning}" if _is_share(name) else f"{value:,.0f} {meaning}"


def _is_share(name: str) -> bool:
    return name.endswith("_share")


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "", [])}
