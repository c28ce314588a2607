"""The values of chosen rows, out of the cache and into one array."""

import shutil
from tempfile import TemporaryFile

import numpy as np

from fedsharc.core.parallel import map_in_order
from fedsharc.data.cache.entries import cache_folder, writing_cache
from fedsharc.data.cache.segments import Segment
from fedsharc.data.dataset import Dataset, spans
from fedsharc.data.split import Rows

# Rows past this go to a mapped file, which the system can page out.
_MAX_BYTES_IN_MEMORY = 2**32


def fetch_groups(
    dataset: Dataset, classes: np.ndarray, places: np.ndarray, groups: np.ndarray, count: int
) -> list[Rows]:
    """The rows at the rising `places`, by the group of each, as `count` views of one array."""
    order = np.argsort(groups, kind="stable")
    rows = Rows(_fetch(dataset, places, order), classes[places[order]].astype(np.int64), dataset.hashes[places[order]])
    borders = np.r_[0, np.bincount(groups, minlength=count).cumsum()]
    return [rows.take(slice(*borders[group : group + 2])) for group in range(count)]


def _fetch(dataset: Dataset, places: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The values of the rows `places[order]`, in one pass over the segments. `places` rise."""
    values, destinations = _allocate((len(places), len(dataset.columns))), np.empty_like(order)
    destinations[order] = np.arange(len(order))

    def copy(span: tuple[slice, Segment]) -> None:
        rows, segment = span
        own = slice(*np.searchsorted(places, [rows.start, rows.stop]))
        chosen = places[own] - rows.start
        values[destinations[own]] = np.array([column[chosen] for column in dataset.values(segment).values()]).T

    for _ in map_in_order(copy, spans(dataset.tables)):
        pass
    return values


def _allocate(shape: tuple[int, int]) -> np.ndarray:
    size = 4 * shape[0] * shape[1]
    if size <= _MAX_BYTES_IN_MEMORY:
        return np.empty(shape, np.float32)
    with writing_cache():
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        # Writing to a mapping on a full disk kills the process without a message.
        if shutil.disk_usage(cache_folder()).free < size:
            raise OSError(f"the sites' rows need {size / 1e9:.1f} GB")
        with TemporaryFile(dir=cache_folder()) as file:
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))
