"""`fedsharc features`: a capture to a table, labelled where the user says how."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import PACKET_LAYOUT, load_layout
from fedsharc.data.writers import check_not_an_input, write_table
from fedsharc.packets.capture import Capture, row_schema
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, read_time_ranges


@dataclass
class Extracted:
    rows: int = 0
    labelled: Counter[str] = field(default_factory=Counter)  # label -> rows
    notes: list[str] = field(default_factory=list)


def extract(
    capture: Capture, out: Path | IO[bytes], window: int, label: str = "", ranges_file: Path | None = None
) -> Extracted:
    """With a file of ranges, `label` is for the windows outside them."""
    if isinstance(out, Path):
        check_not_an_input(out, [capture.source, ranges_file])
    layout, ranges = load_layout(PACKET_LAYOUT), read_time_ranges(ranges_file) if ranges_file else None
    # ACROSS and OUTSIDE count from the end.
    labels = [*(ranges.labels if ranges else ()), None, label.strip() or None]
    schema, found, counts = row_schema(), Extracted(), np.zeros(len(labels), int)
    if is_labelled := any(labels):
        schema = schema.append(pa.field(layout.label_column[0], pa.string()))

    def batches() -> Iterator[pa.RecordBatch]:
        for stretch in capture.stretches(window):
            rows = stretch.rows(window)
            places = (ranges.find(stretch.packets.time, window) if ranges else np.full(len(rows), OUTSIDE)) % len(
                labels
            )
            np.add.at(counts, places, 1)
            yield rows.append_column(schema.field(-1), pa.array(labels).take(places)) if is_labelled else rows
        if ranges and not counts[:ACROSS].any():
            raise InputError(
                f"{ranges_file}: no window of {capture.title} lies inside a range. Its last one begins at "
                f"{rows[0][-1].as_py():%Y-%m-%dT%H:%M:%SZ}. Check the dates and the time zone."
            )

    write_table(batches(), schema, out)
    found.rows = int(counts.sum())
    for name, rows in zip(labels, counts.tolist(), strict=True):
        found.labelled += Counter({name: rows} if name else {})
    if is_labelled and (unlabelled := found.rows - found.labelled.total()):
        found.notes.append(
            f"{unlabelled:,} rows have no label, and training leaves them out: {counts[ACROSS]:,} straddle the edge of "
            f"a range, and {unlabelled - counts[ACROSS]:,} lie outside all."
        )
    for index in sorted(set(range(len(ranges.labels))) - ranges.used) if ranges else ():
        assert ranges
        since = np.datetime64(int(ranges.starts[index]) // 10**9, "s")
        found.notes.append(
            f"No packet lies in the range of {ranges.labels[index]} from {since}Z. Check its date and zone."
        )
    if own := [name for name in found.labelled if not layout.find_labels([name])[0]]:
        found.notes.append(f"CICIoT2023 has no label {', '.join(own)}. To train on your own, add --label Label.")
    return found
