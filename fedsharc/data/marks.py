"""Incidents that an operator has marked false or true, as training rows. A later mark of one outranks the earlier."""

import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from fedsharc.core.atomic import write_atomically
from fedsharc.core.deferred import pd
from fedsharc.core.errors import InputError, writing
from fedsharc.core.records import Record
from fedsharc.data.layouts.layout import DEVICE_LAYOUT, PART, Layout, load_layout
from fedsharc.data.readers.typed_tables import FrameTable

MARKS = "marks"
# A few rows would go unheard among thousands, and the next time will not be just the same.
_ROWS, _JITTER = 100, 0.1


class Mark(Record):
    format: Literal[1] = 1
    incident: str = Field(pattern=r"^[0-9a-f]{12}$")
    label: str
    columns: tuple[str, ...]
    rows: tuple[tuple[float, ...], ...]  # none if the mark was taken back


def judged(evidence: Mark, verdict: str, label: str = "") -> Mark:
    """`verdict` is false, true or none, and `label` the attack that a true one was."""
    layout = load_layout(DEVICE_LAYOUT)
    if verdict != "true":
        if label:
            raise InputError("--as: goes with a true mark. Remove it.")
        return evidence.replace(label=layout.benign, rows=evidence.rows if verdict == "false" else ())
    if (attack := layout.find_labels([label or evidence.label])[0]) in (None, layout.benign):
        attacks = ", ".join(name for name in layout.labels if name != layout.benign)
        raise InputError(f"'{label or evidence.label}' is no attack that a model learns. Give --as one of {attacks}.")
    return evidence.replace(label=attack)


def store_mark(site: Path, mark: Mark) -> None:
    """No file is ever changed, since a run that is under way holds to those that it began with."""
    with writing(folder := site / MARKS, "Check its owner and the disk."):
        folder.mkdir(exist_ok=True)
        write_atomically(
            folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{mark.incident}.json", mark.model_dump_json().encode()
        )


def mark_files(site: Path) -> list[str]:
    return sorted(file.name for file in (site / MARKS).glob("[!.]*.json"))


def marked_tables(files: Sequence[str], layout: Layout) -> list[FrameTable]:
    frames = []
    for mark in {mark.incident: mark for mark in map(_read, files)}.values():
        if mark.rows:
            rng, rows = np.random.default_rng(zlib.crc32(mark.incident.encode())), np.array(mark.rows)
            rows = rows[np.arange(_ROWS) % len(rows)] * rng.lognormal(0, _JITTER, (_ROWS, rows.shape[1]))
            rows = np.where([name.endswith("_share") for name in mark.columns], rows.clip(max=1), rows).round(2)
            frames.append(
                pd.DataFrame(rows, columns=mark.columns).assign(**{layout.label_column[0]: mark.label, PART: "train"})
            )
    return [FrameTable(pd.concat(frames, ignore_index=True), "the marked incidents")] if frames else []


def _read(file: str) -> Mark:
    try:
        return Mark.model_validate_json(Path(file).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: is missing or damaged. Restore it, or delete it and start a new run.") from error
