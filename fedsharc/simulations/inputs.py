"""The dataset that the settings name: files, DataFrames or synthetic traffic."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedsharc.core.errors import writing
from fedsharc.core.progress import Progress
from fedsharc.data.dataset import Dataset
from fedsharc.data.input_files import open_tables
from fedsharc.data.inspection import Inspection, inspect_dataset
from fedsharc.data.loader import read_dataset
from fedsharc.data.readers.typed_tables import FrameTable
from fedsharc.data.train_test import Frames, check_fine_labels, check_task
from fedsharc.models.folder import read_bundle
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import MODEL
from fedsharc.shared.inputs import are_captures, read_rows
from fedsharc.shared.results import INJECTED
from fedsharc.shared.settings import Settings
from fedsharc.simulations.synthetic import synthetic_traffic


def read_inputs(
    settings: Settings,
    data: Frames | None = None,
    test: Frames | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """The frames, where given, take the place of the settings' paths."""
    if settings.data:
        earlier = read_bundle(Path(settings.from_run, MODEL)).layout if settings.from_run else None
        return read_rows(replace(settings.data_options, earlier=earlier), data, test, progress)
    dataset = read_dataset([FrameTable(synthetic_traffic(), "synthetic traffic")], (), settings.data_options, progress)
    return replace(dataset, synthetic=True)


def inspect_inputs(changes: Mapping[str, Any], progress: Progress, layout_file: Path | None = None) -> Inspection:
    """What `data` holds. The layout is written to `layout_file`, which must be new."""
    settings = resolve_settings(changes)
    progress.begin("read", 1)
    if are_captures(settings.data, settings.data_options):
        dataset, notes = read_rows(settings.data_options, progress=progress), [INJECTED]
    else:
        tables, notes = open_tables(settings.data)
        dataset = read_dataset(tables, (), settings.data_options, progress)
    check_task(dataset, settings.data_options)
    check_fine_labels(dataset, settings.data_options)
    found = inspect_dataset(replace(dataset, notes=[*notes, *dataset.notes]), settings.task)
    progress.end()
    if layout_file:
        with writing(layout_file, "Choose another name."), layout_file.open("x", encoding="utf-8") as file:
            file.write(dataset.layout.to_toml())
    return found
