"""Some device rows of each incident, kept beside the log, so that an operator can mark it for training."""

import json
from contextlib import suppress
from pathlib import Path

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, writing
from fedsharc.data.marks import Mark
from fedsharc.detection.log_files import beside
from fedsharc.detection.sensor.incident import Incident
from fedsharc.packets.devices.features import feature_names, feature_values
from fedsharc.packets.records import join

_KIND = "evidence"
_MAX_BYTES = 2**24  # past which the older half goes


def keep_evidence(log_file: Path, incident: Incident, name: str) -> None:
    """`name` is its class in the log."""
    values = feature_values(join(incident.evidence), feature_names()).astype(float).round(2)
    mark = Mark(incident=incident.name, label=name, columns=feature_names(), rows=values.tolist())
    with writing(file := beside(log_file, _KIND), "Choose another --alerts."):
        with file.open("a", encoding="utf-8") as opened:
            opened.write(mark.model_dump_json() + "\n")
        if file.stat().st_size > _MAX_BYTES:
            write_atomically(file, file.read_bytes()[-_MAX_BYTES // 2 :].partition(b"\n")[2], mode=file.stat().st_mode)


def find_evidence(log_file: Path, incident: str) -> Mark:
    """With the rows of all its lines, and the class of the last."""
    if not (file := beside(log_file, _KIND)).is_file():
        raise InputError(
            f"{file}: does not exist. Give the name that `detect` has as --alerts, even if the log was rotated since. "
            "Its model must be one of captures."
        )
    found = []
    for line in file.read_bytes().splitlines():
        with suppress(ValueError):  # a line that a kill cut short
            found += [Mark.model_validate_json(line)] if json.dumps(incident).encode() in line else []
    if not (found := [mark for mark in found if mark.incident == incident]):
        raise InputError(f"{file}: has no incident {incident}. Give a line's `fedsharc.incident`, from {log_file}.")
    return found[-1].replace(rows=tuple(dict.fromkeys(row for mark in found for row in mark.rows)))
