"""The training and test tables that the settings name, as one dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from fedsharc.core.errors import InputError
from fedsharc.core.progress import Progress
from fedsharc.data.dataset import Dataset
from fedsharc.data.input_files import is_named, open_tables
from fedsharc.data.layouts.drafts import draft_layout
from fedsharc.data.loader import read_dataset
from fedsharc.data.options import DATAFRAME, DataOptions
from fedsharc.data.readers.tables import Table
from fedsharc.data.readers.typed_tables import FrameTable

Frames: TypeAlias = pd.DataFrame | dict[str, pd.DataFrame]  # one, or one for each site


def read_train_and_test(
    options: DataOptions,
    data: Frames | None = None,
    test: Frames | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """The frames, where given, take the place of the settings' paths."""
    (tables, notes), (given, test_notes) = _open(options.data, data), _open(options.test, test)
    if not options.test_share and (official := _official_test(tables, options)):
        use = "gives no training rows" if given else "gives the test rows"
        more = f" The same goes for {len(official) - 1} more files." * (len(official) > 1)
        notes.append(f"{Path(official[0].title).name} is the publishers' test file, and {use}.{more}")
        tables, given = [table for table in tables if table not in official], given or official
    if both := [table for table in tables if any(_is_same_file(table, other) for other in given)]:
        notes.append(f"{Path(both[0].title).name} gives test rows, so it gives no training rows.")
    tables = [table for table in tables if table not in both]
    if not tables:
        raise InputError("test: names the very files of DATA. Give other files, or drop --test to hold a fifth out.")
    dataset = read_dataset(tables, given, options, progress)
    check_task(dataset, options)
    synthetic = any(table.is_synthetic for table in (*tables, *given))
    return replace(dataset, notes=[*notes, *test_notes, *dataset.notes], synthetic=synthetic)


def _open(paths: Sequence[str], frame: Frames | None) -> tuple[list[Table], list[str]]:
    if isinstance(frame, dict):
        return [FrameTable(each, name) for name, each in frame.items()], []
    if frame is not None:
        return [FrameTable(frame)], []
    if any(Path(path).name == DATAFRAME for path in paths):
        raise InputError("These settings are of a run on a DataFrame, which they do not hold. Give the rows again.")
    return open_tables(paths)


def _official_test(tables: Sequence[Table], options: DataOptions) -> list[Table]:
    name = draft_layout(tables, options.label, options.layout or options.earlier or "").layout.official_test
    found = [table for table in tables if name and table.source and is_named(table.source, name)]
    return found if len(found) < len(tables) else []


def _is_same_file(table: Table, other: Table) -> bool:
    return bool(table.source and other.source and table.source.path.resolve() == other.source.path.resolve())


def check_task(dataset: Dataset, options: DataOptions) -> None:
    """It does not depend on the rows, unless the layout came from them."""
    layout, title = dataset.layout, dataset.tables[0].title
    if options.task == "binary" and not layout.benign:
        raise InputError(
            f"{title}: the binary task needs a benign label, and none of {', '.join(layout.labels)} is known to be. "
            "Name it as `benign` in a --layout file."
        )


def check_labels(dataset: Dataset, options: DataOptions, must_be_listed: bool) -> None:
    """`must_be_listed` where the classes may not come from the rows: at a real site, and in a private run."""
    layout, title = dataset.layout, dataset.tables[0].title + " or another of the files" * (len(dataset.tables) > 1)
    remedy = "Correct it, or list it in a layout file, starting from `fedsharc inspect --save-layout`."
    if options.task == "binary" and dataset.maybe_benign:
        raise InputError(
            f"{title}: the label '{dataset.maybe_benign[0]}' may be a misspelling of {layout.benign}, or an attack. "
            + remedy
        )
    if options.task != "binary" and must_be_listed and dataset.added_labels:
        raise InputError(
            f"{title}: the label '{dataset.added_labels[0]}' is not {layout.name}'s, and the classes may not be "
            f"worked out from the rows here. {remedy} In the binary task it counts as an attack."
        )
    check_fine_labels(dataset, options)


def check_fine_labels(dataset: Dataset, options: DataOptions) -> None:
    layout, title = dataset.layout, dataset.tables[0].title
    known = layout.class_of_label(options.task)
    is_open = np.append([label not in known for label in layout.label_names], False)
    if is_open.any() and (rows := is_open[dataset.labels]).any():
        raise InputError(
            f"{title}: the label '{layout.label_names[dataset.labels[rows.argmax()]]}' is a category, but the fine "
            "task needs the name of the attack. Use --task category, or files that keep the publishers' labels."
        )
