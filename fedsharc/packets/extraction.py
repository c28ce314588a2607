"""`fedsharc features`: a capture to a table, labelled where the user says how."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import DEVICE_LAYOUT, PACKET_LAYOUT, load_layout
from fedsharc.data.writers import check_not_an_input, write_table
from fedsharc.packets import windows
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices import features
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.labels import RowLabels
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, TimeRanges, read_time_ranges

Placed = Iterator[tuple["pa.RecordBatch", np.ndarray | None]]  # rows, and the range of each


@dataclass
class Extracted:
    rows: int = 0
    labelled: Counter[str] = field(default_factory=Counter)  # label -> rows
    notes: list[str] = field(default_factory=list)


def extract(
    capture: Capture,
    out: Path | IO[bytes],
    window: int | None,
    label: str = "",
    ranges_file: Path | None = None,
) -> Extracted:
    """Windows of packets, or with no `window` device rows. With a file of ranges, `label` is for those outside."""
    if isinstance(out, Path):
        check_not_an_input(out, [*capture.files, ranges_file])
    ranges = read_time_ranges(ranges_file) if ranges_file else None
    layout, schema = (
        (load_layout(PACKET_LAYOUT), windows.row_schema())
        if window
        else (load_layout(DEVICE_LAYOUT), features.row_schema())
    )
    placed = (
        _windows(capture, window, ranges) if window else _device_rows(capture, Extractor(capture.home_nets), ranges)
    )
    # ACROSS and OUTSIDE count from the end.
    labels = [*(ranges.labels if ranges else ()), None, label.strip() or None]
    found, counts = Extracted(), np.zeros(len(labels), int)
    if is_labelled := any(labels):
        schema = schema.append(pa.field(layout.label_column[0], pa.string()))

    def batches() -> Iterator[pa.RecordBatch]:
        latest = ""
        for rows, found in placed:
            places = (np.full(len(rows), OUTSIDE) if found is None else found) % len(labels)
            np.add.at(counts, places, 1)
            latest = f" Its last one begins at {rows[0][-1].as_py():%Y-%m-%dT%H:%M:%SZ}."
            yield rows.append_column(schema.field(-1), pa.array(labels).take(places)) if is_labelled else rows
        if ranges and not counts[:ACROSS].any():
            raise InputError(
                f"{ranges_file}: no {'window' if window else 'busy row'} of {capture.title} lies inside a "
                f"range.{latest} Check the dates and the time zone."
            )

    write_table(batches(), schema, out)
    found.rows = int(counts.sum())
    for name, rows in zip(labels, counts.tolist(), strict=True):
        found.labelled += Counter({name: rows} if name else {})
    if is_labelled and (unlabelled := found.rows - found.labelled.total()):
        doubt = "straddle the edge of a range" if window else "are idle or a bystander's within a range"
        found.notes.append(
            f"{unlabelled:,} rows have no label, and training leaves them out: {counts[ACROSS]:,} {doubt}, "
            f"and {unlabelled - counts[ACROSS]:,} lie outside all."
        )
    found.notes += ranges.notes() if ranges else ()
    if window and (own := [name for name in found.labelled if not layout.find_labels([name])[0]]):
        found.notes.append(f"CICIoT2023 has no label {', '.join(own)}. To train on your own, add --label Label.")
    return found


def _windows(capture: Capture, window: int, ranges: TimeRanges | None) -> Placed:
    for stretch in windows.stretches(capture, window):
        if len(stretch.packets):
            yield stretch.rows(window), ranges.find(stretch.packets["time"], window) if ranges else None


def _device_rows(capture: Capture, extractor: Extractor, ranges: TimeRanges | None) -> Placed:
    labels = RowLabels(capture, ranges) if ranges else None
    for periods in extractor.periods(capture.batches()):
        if len(periods.rows):
            yield features.as_table(periods.rows), labels.find(periods.rows) if labels else None
