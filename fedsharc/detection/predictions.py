"""`fedsharc detect`: one pass over the traffic, which writes the rows, raises the alerts and counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.data.input_files import holds_tables
from fedsharc.data.readers.names import plain
from fedsharc.data.writers import check_not_an_input, write_table
from fedsharc.detection.alerts import Alerts
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.device_traffic import DeviceTraffic
from fedsharc.detection.drift import Ranges
from fedsharc.detection.findings import Findings
from fedsharc.detection.scored import Scored, Traffic
from fedsharc.detection.table_traffic import TableTraffic
from fedsharc.packets.capture import Capture, captures_in, is_labelled_log

_ADDED = {"far_from_training": "bool", "predicted": "string", "confidence": "float32"}


def detect(
    detector: Detector, traffic: Traffic, out: Path | IO[bytes] | None, alerts: Alerts | None = None
) -> Findings:
    """`out` is a .csv or .parquet file, or a stream for CSV. It gets each row with its prediction."""
    findings = Findings(detector)

    def judged() -> Iterator[tuple[Scored, np.ndarray]]:
        for scored in traffic:
            ranges = alerts.thresholds.ranges if alerts else Ranges.of_training(scored.detector.bundle.profile)
            is_far = ranges.are_far(scored.values)
            findings.add(scored, is_far)
            if alerts:
                alerts.add(scored, is_far)
            yield scored, is_far

    if out is None:
        # The sensor scores only the rows that are not idle.
        for _ in traffic.periods() if isinstance(traffic, DeviceTraffic) and traffic.listeners else judged():
            pass
        return findings
    if isinstance(out, Path):
        check_not_an_input(out, traffic.files)
    schema = _output_schema(traffic)
    write_table((_with_predictions(*batch, schema) for batch in judged()), schema, out)
    return findings


def _output_schema(traffic: Traffic) -> pa.Schema:
    schema = pa.schema([*traffic.schema, *_ADDED.items()])
    names = list(map(plain, schema.names))
    if taken := [name for name in schema.names if names.count(plain(name)) > 1]:
        raise InputError(f"{traffic.title}: the output would have two columns '{taken[0]}'. Rename that one.")
    return schema


def _with_predictions(scored: Scored, is_far: np.ndarray, schema: pa.Schema) -> pa.RecordBatch:
    own, is_empty = dict(zip(map(plain, scored.rows.schema.names), scored.rows.columns, strict=True)), scored.is_empty
    passed = [
        own[plain(column.name)].cast(column.type, safe=False)
        if plain(column.name) in own
        else pa.nulls(len(is_far), column.type)
        for column in list(schema)[: -len(_ADDED)]
    ]
    added = [
        pa.array(is_far, mask=is_empty),
        pa.array(scored.detector.bundle.model.classes).take(
            pa.array(scored.probabilities.argmax(axis=1), mask=is_empty)
        ),
        pa.array(scored.probabilities.max(axis=1), mask=is_empty),
    ]
    return pa.record_batch([*passed, *added], schema=schema)


def open_traffic(detector: Detector, source: Path | IO[bytes] | Capture, home_nets: Sequence[str] = ()) -> Traffic:
    """A stream is a capture, and so is a folder of captures, unless it has tables that the model could take."""
    is_of_devices = detector.bundle.layout.is_of_devices
    if isinstance(source, Path):
        found = [] if source.is_dir() and not is_of_devices and holds_tables(source) else captures_in(source)
        if not found or (not is_of_devices and all(map(is_labelled_log, found))):
            return TableTraffic(detector, source)
    return (DeviceTraffic if is_of_devices else CaptureTraffic)(
        detector, source if isinstance(source, Capture) else Capture(source, home_nets)
    )
