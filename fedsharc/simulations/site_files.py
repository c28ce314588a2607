"""A partition as files: a list of where each row went, or each site's rows themselves."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from fedsharc.core.errors import InputError, writing
from fedsharc.core.progress import Progress
from fedsharc.data.dataset import spans
from fedsharc.data.layouts.layout import PART, built_in_layouts
from fedsharc.data.parts import NO_PART, TEST
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.typed_tables import SYNTHETIC
from fedsharc.data.split import PARTS
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import check_unused
from fedsharc.shared.results import Origin
from fedsharc.simulations.assignment import Assignment, assign
from fedsharc.simulations.partitions import file_names

PARTITION, LAYOUT = "partition.parquet", "layout.toml"
_ROWS_AT_ONCE = 2**20
_OPEN_SITES = 100  # each has two files open


def write_partition(assignment: Assignment, out: Path) -> None:
    """Each row's file, place in it, label, part and site. It holds no feature values."""
    dataset, names = assignment.dataset, file_names(assignment.dataset)
    starts = np.cumsum([0, *(table.rows for table in dataset.tables)])
    schema = pa.schema({"file": pa.string(), "row": pa.int64()} | dict.fromkeys(("label", "part", "site"), pa.string()))
    options = {"use_dictionary": ["file", "label", "part", "site"], "column_encoding": {"row": "DELTA_BINARY_PACKED"}}
    with ParquetWriter(out / PARTITION, schema, write_statistics=False, **options) as writer:
        for first in range(0, len(assignment.parts), _ROWS_AT_ONCE):
            rows = first + np.flatnonzero(assignment.parts[first : first + _ROWS_AT_ONCE] != NO_PART)
            files = np.searchsorted(starts, rows, side="right") - 1
            columns = [
                _named(names, files),
                rows - starts[files],
                _named(dataset.layout.label_names, dataset.labels[rows]),
                _named(PARTS, assignment.parts[rows]),
                _named(assignment.names, assignment.sites[rows]),
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def split_into_files(
    changes: Mapping[str, Any], config: Path | None, out: Path, progress: Progress | None = None
) -> tuple[pd.DataFrame, Origin]:
    """Write `train/SITE.parquet` and `test/SITE.parquet`, and return each site's rows in each part.

    A training file holds the validation rows too, and those beyond the cap: the same seed parts them again.
    """
    settings, progress = resolve_settings(changes, config), progress or Progress()
    if settings.flipping_sites or settings.scaling_sites:
        raise InputError(
            "flipping_sites and scaling_sites: files hold true labels and play no attacker. Set both to 0."
        )
    check_unused(out)
    progress.begin("read", 1)
    assignment = assign(settings, progress=progress)
    progress.end()
    layout, sites = assignment.dataset.layout, len(assignment.names)
    with writing(out):
        write_site_files(assignment, out)
        is_built_in = layout.name in [known.name for known in built_in_layouts()]
        if settings.label or settings.layout or assignment.dataset.added_labels or not is_built_in:
            (out / LAYOUT).write_text(layout.to_toml(), encoding="utf-8")
    has_part = assignment.parts != NO_PART
    counts = np.bincount(assignment.sites[has_part] * len(PARTS) + assignment.parts[has_part], minlength=3 * sites)
    return pd.DataFrame(counts.reshape(sites, -1), assignment.names, PARTS), assignment.origin


def write_site_files(assignment: Assignment, out: Path) -> None:
    for folder in ("train", "test"):
        (out / folder).mkdir(parents=True)
    sites = range(len(assignment.names))
    for first in sites[::_OPEN_SITES]:
        _write_sites(assignment, sites[first : first + _OPEN_SITES], out)


def site_file_name(site: str) -> str:
    """A site's name may come from a cell, and must not lead out of the folder or hide the file."""
    return f"{quote(site, safe=' ').replace('.', '%2E')}.parquet"


def _write_sites(assignment: Assignment, sites: range, out: Path) -> None:
    dataset, layout = assignment.dataset, assignment.dataset.layout
    columns = dataset.columns_in_every_table()
    kinds = {name: pa.string() if name in layout.categorical else pa.float32() for name in columns}
    kinds |= dict.fromkeys([layout.label_column[0], *[PART] * dataset.injected], pa.string())
    schema = pa.schema(kinds, {SYNTHETIC: b""} if dataset.synthetic else None)
    with ExitStack() as stack:
        writers = {}
        for site in sites:
            name = site_file_name(assignment.names[site])
            for is_test, folder in enumerate(("train", "test")):
                writers[site, is_test] = stack.enter_context(ParquetWriter(out / folder / name, schema))
        for rows, segment in spans(dataset.tables):
            parts, batch = assignment.parts[rows], segment.open().select(list(map(plain, columns)))
            for (site, is_test), writer in writers.items():
                in_part = parts == TEST if is_test else (parts != TEST) & (parts != NO_PART)
                if len(own := np.flatnonzero(in_part & (assignment.sites[rows] == site))):
                    texts = [
                        _named(layout.label_names, dataset.labels[rows][own]),
                        *[_named(PARTS, parts[own])] * dataset.injected,
                    ]
                    writer.write_batch(pa.record_batch([*batch.take(own).columns, *texts], schema.names).cast(schema))


def _named(names: Sequence[str], indices: np.ndarray) -> pa.Array:
    return pa.array(names, pa.string()).take(indices)
