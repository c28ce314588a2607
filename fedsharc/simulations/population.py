"""The simulated sites and their rows."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsharc.client.site import Site
from fedsharc.core.atomic import FolderStore
from fedsharc.core.version import __version__
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.parts import NO_PART, TRAIN
from fedsharc.data.row_groups import fetch_groups
from fedsharc.data.split import PARTS, Part, Rows, Split
from fedsharc.shared.own_parts import offer_files
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.attackers import ScalingSite, flip_labels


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

    def pooled(self, part: Part) -> Rows:
        return Rows.join([split[part] for split in self.sites.values()])

    def open_sites(self, settings: Settings, stores: Path | None = None, first: int = 0) -> list[Site]:
        """The sites, on this machine's hardware. What they must remember across a stop goes into `stores`."""
        hardware = settings.hardware()
        offer_files(settings)
        sites = [
            ScalingSite(name, self.layout, self.columns, self.classes, rows, hardware, factor=settings.update_scale)
            if name in self.origin.scaling_sites
            else Site(name, self.layout, self.columns, self.classes, rows, hardware)
            for name, rows in self.sites.items()
        ]
        for index, site in enumerate(sites, first):
            site.private_store = FolderStore(stores / f"site-{index}", flush_to_disk=False) if stores else None
        return sites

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

    places = np.flatnonzero(wanted)
    groups = assignment.sites[places] * np.int16(len(PARTS)) + assignment.parts[places]
    fetched = fetch_groups(dataset, assignment.classes, places, groups, len(names) * len(PARTS))
    layout = dataset.given_layout if settings.is_private else dataset.layout
    flipping = assignment.origin.flipping_sites
    trained_classes, sites = np.flatnonzero(np.bincount(assignment.classes[is_training])), {}
    for index in range(len(names)) if only is None else [only]:
        train, validation, test = fetched[index * len(PARTS) : (index + 1) * len(PARTS)]
        split = Split(train, validation, test, cap, set_aside[index])
        sites[names[index]] = flip_labels(split, trained_classes) if names[index] in flipping else split
    return Population(layout, dataset.columns, classes, sites, assignment.origin)
