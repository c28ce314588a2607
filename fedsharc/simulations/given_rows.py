"""The rows of a Python call, as settings and DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from os import PathLike
from typing import Any, TypeAlias

import pandas as pd

from fedsharc.core.errors import InputError
from fedsharc.data.input_files import open_tables
from fedsharc.data.options import DATAFRAME
from fedsharc.data.readers.notation import is_mostly_numbers
from fedsharc.data.readers.tables import Table
from fedsharc.data.train_test import Frames
from fedsharc.simulations.partitions import numbered_sites

FilePath: TypeAlias = str | PathLike[str]
Data: TypeAlias = FilePath | Sequence[FilePath] | pd.DataFrame | Sequence[pd.DataFrame] | Mapping[Any, pd.DataFrame]


def given_rows(
    data: Data | None, test: Data | None, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Frames]]:
    """The settings with `data` and `test`, and the frames that stand in for either."""
    settings = dict(settings)
    if _is_partitioner(data):
        data = _partitions_of(data)
    elif _is_partitioner(settings.get("partition")):
        data = _partitions_of(_with_rows(settings.pop("partition"), data))
    frames = dict[str, Frames]()
    for name, source in {"data": data, "test": test}.items():
        if (found := _frames(name, source)) is not None:
            frames[name], settings[name] = found, [DATAFRAME]
        elif source is not None:
            settings[name] = _paths(name, source)
    if isinstance(sites := frames.get("data"), dict) and settings.setdefault("partition", "files") == "files":
        if settings.get("sites", len(sites)) != len(sites):
            raise InputError(f"sites: the {len(sites)} DataFrames are the sites. Remove it, or add a partition.")
        settings["sites"] = len(sites)
        if isinstance(tests := frames.get("test"), dict) and (unknown := tests.keys() - sites.keys()):
            raise InputError(f"test: {min(unknown)} is none of the sites {', '.join(sites)}. Correct it.")
    return settings, frames


def _frames(name: str, source: Any) -> Frames | None:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, list | tuple) and any(isinstance(each, pd.DataFrame) for each in source):
        source = dict(zip(numbered_sites(len(source)), source, strict=True))
    if not isinstance(source, Mapping):
        return None
    named = {str(key).strip(): frame for key, frame in source.items()}
    if not named or "" in named or len(named) < len(source):
        raise InputError(f"{name}: the dict needs a name of its own for each site, and at least one. Correct its keys.")
    for key, frame in named.items():
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"{name}: {key} is a {type(frame).__name__}. Give a pandas DataFrame for each site.")
    return named


def _paths(name: str, source: Any) -> list[str]:
    paths = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    # An empty glob must not pass for "no data", which would mean synthetic traffic.
    if not paths or not all(isinstance(path, str | PathLike) and str(path) for path in paths):
        raise InputError(f"{name}: names no file. Give a path, a list of paths or a pandas DataFrame.")
    return [str(path) for path in paths]


def _is_partitioner(given: object) -> bool:
    """One of Flower Datasets'."""
    return hasattr(given, "load_partition")


def _with_rows(partitioner: Any, data: Data | None) -> Any:
    """A copy, since a partitioner takes rows only once."""
    if partitioner.is_dataset_assigned():
        if data is not None:
            raise InputError("partition: the partitioner has rows of its own. Leave `data` out, or give a new one.")
        return partitioner
    if data is None:
        raise InputError("partition: the partitioner has no rows to deal. Give `data`.")
    from datasets import Dataset

    found = _frames("data", data)
    tables = map(_as_frame, open_tables(_paths("data", data))[0]) if found is None else [found]
    frame = pd.concat(found if isinstance(found, dict) else tables)
    plain = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "string"))
    (partitioner := deepcopy(partitioner)).dataset = Dataset.from_pandas(plain, preserve_index=False)
    return partitioner


def _as_frame(table: Table) -> pd.DataFrame:
    numbers = [name for name in table.names if is_mostly_numbers(table.first_cells(name))]
    return pd.concat(piece.parse().checked(table.title).to_pandas() for piece in table.pieces(numbers, table.names))


def _partitions_of(partitioner: Any) -> list[pd.DataFrame]:
    try:
        return [partitioner.load_partition(index).to_pandas() for index in range(partitioner.num_partitions)]
    except (ValueError, AttributeError, KeyError) as error:
        raise InputError(f"partition: {type(partitioner).__name__} fails ({error}). Correct it.") from error
