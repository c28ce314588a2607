"""Events in the shape of Suricata's EVE log. What EVE has no field for is under `fedsharc`."""

import zlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import Ranges
from fedsharc.detection.groups import Sighting

_NAMED_FEATURES = 3
ALERT_SEVERITY, NOTICE_SEVERITY = 2, 3  # 1 is the gravest
_LOCAL_SIGNATURES = 1_000_000  # the million from here is set aside for local rules


def alert(detector: Detector, ranges: Ranges, sighting: Sighting) -> dict[str, Any]:
    name = detector.bundle.model.classes[sighting.label]
    weights = detector.shap_values(sighting.values[None])[0, :, sighting.label]
    features = [
        feature(detector, sighting.values, index, sighting.cells) | {"shap": rounded(weights[index])}
        for index in np.argsort(-np.abs(weights))[:_NAMED_FEATURES]
    ]
    own = {"class": name, "confidence": rounded(sighting.probabilities[sighting.label]), "features": features}
    own |= {"severity": ALERT_SEVERITY, "far_from_training": bool(ranges.are_far(sighting.values[None])[0])}
    return _event(detector, sighting, "alert", signature(name, ALERT_SEVERITY), own)


def drift_notice(detector: Detector, ranges: Ranges, sighting: Sighting) -> dict[str, Any]:
    """It has no confidence, since the model's means nothing here."""
    excess = ranges.excess(sighting.values[None])[0]
    features = [
        feature(detector, sighting.values, index, sighting.cells)
        | {"known": [rounded(ranges.low[index]), rounded(ranges.high[index])]}
        for index in np.argsort(-excess)[:_NAMED_FEATURES]
        if excess[index]
    ]
    own = {"guess": detector.bundle.model.classes[sighting.probabilities.argmax()], "features": features}
    # EVE knows the types decode, stream and applayer, and an event's name starts with its type.
    anomaly = {"type": "stream", "event": "stream.fedsharc_far_from_training"}
    return _event(detector, sighting, "anomaly", anomaly, own | {"severity": NOTICE_SEVERITY})


def _event(
    detector: Detector, sighting: Sighting, kind: str, standard: dict[str, Any], own: dict[str, Any]
) -> dict[str, Any]:
    addresses = {"src_ip": sighting.source, "dest_ip": sighting.destination}
    own |= {"rows": sighting.rows, "until": timestamp(sighting.last_time)}
    return {
        "timestamp": timestamp(sighting.time),
        "event_type": kind,
        **{key: address for key, address in addresses.items() if address},
        kind: standard,
        "fedsharc": own | provenance(detector),
    }


def signature(name: str, severity: int) -> dict[str, Any]:
    return {
        "action": "allowed",
        "gid": 1,
        "signature_id": _LOCAL_SIGNATURES + zlib.crc32(name.encode()) % _LOCAL_SIGNATURES,
        "rev": 1,
        "signature": f"fedsharc {name}",
        "category": name,
        "severity": severity,
    }


def provenance(detector: Detector) -> dict[str, Any]:
    return {"model": detector.name} | ({"synthetic_model": True} if detector.bundle.synthetic else {})


def feature(
    detector: Detector, values: np.ndarray, index: int, cells: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """A category is `text`, because a log index wants one type for each key."""
    name = detector.bundle.model.features[index]
    value = {"text": cells[name]} if cells and name in cells else {"value": rounded(values[index])}
    meaning = detector.bundle.layout.descriptions.get(name)
    return {"name": name} | value | ({"meaning": meaning} if meaning else {})


def rounded(number: np.floating) -> float | None:
    return float(f"{number:.6g}") if np.isfinite(number) else None


def timestamp(microseconds: int) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds):%Y-%m-%dT%H:%M:%S.%f%z}"
