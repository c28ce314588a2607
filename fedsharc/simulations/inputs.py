"""The dataset that the settings name: files, DataFrames or synthetic traffic."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedsharc.shared.data.dataset import Dataset
from fedsharc.shared.data.given import check_fine_labels, check_task, read_given, reading_of
from fedsharc.shared.data.inspection import Inspection, inspect_dataset
from fedsharc.shared.data.opening import open_tables
from fedsharc.shared.data.reading import read_dataset
from fedsharc.shared.data.typed_tables import FrameTable
from fedsharc.shared.errors import InputError
from fedsharc.shared.progress import Progress
from fedsharc.shared.resolving import resolve_settings
from fedsharc.shared.settings import Settings
from fedsharc.simulations.synthetic import synthetic_traffic


def read_inputs(
    settings: Settings,
    data: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """The frames, where given, take the place of the settings' paths."""
    if settings.data:
        return read_given(settings, data, test, progress)
    dataset = read_dataset([FrameTable(synthetic_traffic(), "synthetic traffic")], (), reading_of(settings), progress)
    return replace(dataset, synthetic=True)


def inspect_inputs(changes: Mapping[str, Any], progress: Progress, layout_file: Path | None = None) -> Inspection:
    """What `data` holds. The layout is written to `layout_file`, which must be new."""
    settings = resolve_settings(changes)
    progress.begin("read", 1)
    tables, notes = open_tables(settings.data)
    dataset = read_dataset(tables, (), reading_of(settings), progress)
    check_task(dataset, settings)
    check_fine_labels(dataset, settings)
    found = inspect_dataset(replace(dataset, notes=[*notes, *dataset.notes]), settings.task)
    progress.end()
    if layout_file:
        try:
            with layout_file.open("x", encoding="utf-8") as file:
                file.write(dataset.layout.to_toml())
        except OSError as error:
            raise InputError(f"{layout_file}: cannot be written ({error.strerror}). Choose another name.") from error
    return found
