"""`fedsharc detect`: one pass over the traffic, which writes the rows, raises the alerts and counts."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from fedsharc.core.errors import InputError
from fedsharc.data.readers.names import plain
from fedsharc.data.writers import check_not_an_input, write_table
from fedsharc.detection.alerts import Alerts
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import Ranges
from fedsharc.detection.findings import Findings
from fedsharc.detection.scored import Scored, Traffic
from fedsharc.detection.table_traffic import TableTraffic
from fedsharc.packets.capture import Capture, holds_capture

_ADDED = pa.schema({"far_from_training": pa.bool_(), "predicted": pa.string(), "confidence": pa.float32()})


def detect(
    detector: Detector, traffic: Traffic, out: Path | IO[bytes] | None, alerts: Alerts | None = None
) -> Findings:
    """`out` is a .csv or .parquet file, or a stream for CSV. It gets each row with its prediction."""
    findings = Findings(detector)
    ranges = alerts.baseline.ranges if alerts else Ranges.of_training(detector.bundle.profile)

    def judged() -> Iterator[tuple[Scored, np.ndarray]]:
        for scored in traffic:
            is_far = ranges.are_far(scored.values)
            findings.add(scored, is_far)
            if alerts:
                alerts.add(scored, is_far)
            yield scored, is_far

    if out is None:
        for _ in judged():
            pass
        return findings
    if isinstance(out, Path):
        check_not_an_input(out, traffic.files)
    schema = _output_schema(traffic)
    write_table((_with_predictions(detector, *batch, schema) for batch in judged()), schema, out)
    return findings


def _output_schema(traffic: Traffic) -> pa.Schema:
    schema = pa.schema([*traffic.schema, *_ADDED])
    names = list(map(plain, schema.names))
    if taken := [name for name in schema.names if names.count(plain(name)) > 1]:
        raise InputError(f"{traffic.title}: the output would have two columns '{taken[0]}'. Rename that one.")
    return schema


def _with_predictions(detector: Detector, scored: Scored, is_far: np.ndarray, schema: pa.Schema) -> pa.RecordBatch:
    own, is_empty = dict(zip(map(plain, scored.rows.schema.names), scored.rows.columns, strict=True)), scored.is_empty
    passed = [
        own[plain(column.name)].cast(column.type, safe=False)
        if plain(column.name) in own
        else pa.nulls(len(is_far), column.type)
        for column in list(schema)[: -len(_ADDED)]
    ]
    added = [
        pa.array(is_far, mask=is_empty),
        pa.array(detector.bundle.model.classes).take(pa.array(scored.probabilities.argmax(axis=1), mask=is_empty)),
        pa.array(scored.probabilities.max(axis=1), mask=is_empty),
    ]
    return pa.record_batch([*passed, *added], schema=schema)


def open_traffic(detector: Detector, source: Path | IO[bytes]) -> Traffic:
    """A stream is a capture."""
    if isinstance(source, Path) and source.is_dir() and any(source.glob("*.pcap*")) and not any(source.glob("*.csv")):
        raise InputError(
            f"{source}: holds captures, which are read one at a time. Name one, or join them with mergecap."
        )
    if isinstance(source, Path) and not holds_capture(source):
        return TableTraffic(detector, source)
    return CaptureTraffic(detector, Capture(source))
