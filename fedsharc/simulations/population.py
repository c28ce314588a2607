"""The simulated sites and their rows."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

import numpy as np

from fedsharc.client.site import Site
from fedsharc.shared.data.cache import cache_folder, writing_cache
from fedsharc.shared.data.dataset import Dataset, spans
from fedsharc.shared.data.layout import Layout
from fedsharc.shared.data.rows import Rows
from fedsharc.shared.data.segments import Segment
from fedsharc.shared.data.split import PARTS, Split
from fedsharc.shared.hardware import choose_hardware
from fedsharc.shared.parallel import map_in_order
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.shared.version import __version__
from fedsharc.simulations.assignment import NO_PART, TRAIN, Assignment
from fedsharc.simulations.poisoning import ScalingSite, flip_labels

# Rows past this go to a mapped file, which the system can page out.
_MOST_BYTES_IN_MEMORY = 2**32


@dataclass(frozen=True)
class Population:
    layout: Layout
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    sites: dict[str, Split]
    origin: Origin

    def only(self, index: int) -> "Population":
        """Without the other sites' rows."""
        name = list(self.sites)[index]
        return replace(self, sites={name: self.sites[name]})

    def open_sites(self, settings: Settings) -> list[Site]:
        """The sites, on this machine's hardware."""
        hardware = choose_hardware(settings.device, settings.precision, settings.threads)
        return [
            ScalingSite(name, self.layout, self.columns, self.classes, rows, hardware, factor=settings.update_scale)
            if name in self.origin.scaling_sites
            else Site(name, self.layout, self.columns, self.classes, rows, hardware)
            for name, rows in self.sites.items()
        ]

    def fingerprint(self) -> str:
        """Equal where the same sites hold the same rows."""
        digest = hashlib.sha256(repr((__version__, self.layout, self.columns, self.classes)).encode())
        for name, split in self.sites.items():
            digest.update(f"{name} {split.set_aside}".encode())
            for part in PARTS:
                digest.update(part.encode() + split[part].hashes.tobytes() + split[part].labels.tobytes())
        return digest.hexdigest()[:24]


def populate(assignment: Assignment, settings: Settings, only: int | None = None) -> Population:
    """Fetch each site's rows, or those of the site with the index `only`."""
    dataset, names, cap = assignment.dataset, assignment.names, assignment.cap
    classes, is_training = dataset.layout.classes(settings.task), assignment.parts == TRAIN
    wanted = (assignment.parts != NO_PART) & (only is None or assignment.sites == only)
    set_aside = np.zeros((len(names), len(classes)), int)
    if cap:
        beyond = is_training & ~cap.keeps(dataset.hashes, assignment.classes)
        places = assignment.sites[beyond].astype(np.int32) * len(classes) + assignment.classes[beyond]
        set_aside, wanted = np.bincount(places, minlength=set_aside.size).reshape(set_aside.shape), wanted & ~beyond

    # Each part of each site is one run of rows in one array.
    places = np.flatnonzero(wanted)
    runs = assignment.sites[places] * np.int16(len(PARTS)) + assignment.parts[places]
    order = np.argsort(runs, kind="stable")
    rows = Rows(
        _fetch(dataset, places, order),
        assignment.classes[places[order]].astype(np.int64),
        dataset.hashes[places[order]],
    )
    borders = np.r_[0, np.bincount(runs, minlength=len(names) * len(PARTS)).cumsum()]
    flipping = assignment.origin.flipping_sites
    trained_classes, sites = np.flatnonzero(np.bincount(assignment.classes[is_training])), {}
    for index in range(len(names)) if only is None else [only]:
        first = index * len(PARTS)
        train, validation, test = (
            rows.take(slice(*borders[run : run + 2])) for run in range(first, first + len(PARTS))
        )
        split = Split(train, validation, test, cap, set_aside[index])
        sites[names[index]] = flip_labels(split, trained_classes) if names[index] in flipping else split
    return Population(dataset.layout, dataset.columns, classes, sites, assignment.origin)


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
    if size <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, np.float32)
    with writing_cache():
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        # Writing to a mapping on a full disk kills the process without a message.
        if shutil.disk_usage(cache_folder()).free < size:
            raise OSError(f"the sites' rows need {size / 1e9:.1f} GB")
        with TemporaryFile(dir=cache_folder()) as file:
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))
