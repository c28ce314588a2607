"""The dataset that the settings name: files, DataFrames or synthetic traffic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsharc.shared.data.dataset import Dataset
from fedsharc.shared.data.inspection import Inspection, inspect_dataset
from fedsharc.shared.data.names import plain
from fedsharc.shared.data.opening import open_tables, stem
from fedsharc.shared.data.reading import Reading, read_dataset
from fedsharc.shared.data.recognition import draft_layout
from fedsharc.shared.data.tables import Table
from fedsharc.shared.data.typed_tables import FrameTable
from fedsharc.shared.errors import InputError
from fedsharc.shared.progress import Progress
from fedsharc.shared.settings import Settings, resolve_settings
from fedsharc.simulations.synthetic import synthetic_traffic

DATAFRAME = "<DataFrame>"  # stands in the settings for rows that were passed in memory


def read_inputs(
    settings: Settings,
    data: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """The frames, where given, take the place of the settings' paths."""
    reading = _reading(settings)
    if not settings.data:
        return read_dataset([FrameTable(synthetic_traffic(), "synthetic traffic")], (), reading, progress)
    (tables, notes), (given, test_notes) = _open(settings.data, data), _open(settings.test, test)
    if not given and (given := _official_test(tables, reading)):
        notes.append(f"{Path(given[0].title).name} is the publishers' test file, and gives the test rows.")
    elif both := [table for table in tables if any(_is_same_file(table, other) for other in given)]:
        notes.append(f"{Path(both[0].title).name} gives test rows, so it gives no training rows.")
    tables = [table for table in tables if not any(_is_same_file(table, other) for other in given)]
    if not tables:
        raise InputError("test: names the very files of DATA. Give other files, or drop --test to hold a fifth out.")
    dataset = read_dataset(tables, given, reading, progress)
    _check_task(dataset, settings)
    return replace(dataset, notes=[*notes, *test_notes, *dataset.notes])


def inspect_inputs(changes: Mapping[str, Any], progress: Progress, layout_file: Path | None = None) -> Inspection:
    """What `data` holds. The layout is written to `layout_file`, which must be new."""
    settings = resolve_settings(changes)
    progress.begin("read", 1)
    tables, notes = open_tables(settings.data)
    dataset = read_dataset(tables, (), _reading(settings), progress)
    _check_task(dataset, settings)
    found = inspect_dataset(replace(dataset, notes=[*notes, *dataset.notes]), settings.task)
    progress.end()
    if layout_file:
        try:
            with layout_file.open("x", encoding="utf-8") as file:
                file.write(dataset.layout.to_toml())
        except OSError as error:
            raise InputError(f"{layout_file}: cannot be written ({error.strerror}). Choose another name.") from error
    return found


def _reading(settings: Settings) -> Reading:
    return Reading(settings.label, settings.layout, settings.keep_artefacts, settings.site_column)


def _open(paths: Sequence[str], frame: pd.DataFrame | None) -> tuple[list[Table], list[str]]:
    if frame is not None:
        return [FrameTable(frame)], []
    if any(Path(path).name == DATAFRAME for path in paths):
        raise InputError("These settings are of a run on a DataFrame, which they do not hold. Give the rows again.")
    return open_tables(paths)


def _official_test(tables: Sequence[Table], reading: Reading) -> list[Table]:
    name = plain(draft_layout(tables[0], reading.label, reading.layout).layout.official_test)
    found = [table for table in tables if name and table.source and stem(table.source) == name]
    return found if len(found) < len(tables) else []


def _is_same_file(table: Table, other: Table) -> bool:
    return bool(table.source and other.source and table.source.path.resolve() == other.source.path.resolve())


def _check_task(dataset: Dataset, settings: Settings) -> None:
    layout, title = dataset.layout, dataset.tables[0].title
    if settings.task == "binary" and not layout.benign:
        raise InputError(
            f"{title}: the binary task needs a benign label, and none of {', '.join(layout.labels)} is known to be. "
            "Name it as `benign` in a --layout file."
        )
    known = layout.class_of_label(settings.task)
    is_open = np.append([label not in known for label in layout.label_names], False)
    if is_open.any() and (rows := is_open[dataset.labels]).any():
        raise InputError(
            f"{title}: the label '{layout.label_names[dataset.labels[rows.argmax()]]}' is a category, but the fine "
            "task needs the name of the attack. Use --task category, or files that keep the publishers' labels."
        )
