"""The simulated sites and their rows."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from fedsharc.client.site import Site
from fedsharc.shared.data.split import PARTS, Split
from fedsharc.shared.hardware import choose_hardware
from fedsharc.shared.results import Origin
from fedsharc.shared.settings import Settings
from fedsharc.shared.version import __version__
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.poisoning import ScalingSite, choose_attackers, flip_labels


@dataclass(frozen=True)
class Population:
    layout: str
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
            for part in PARTS:
                digest.update(f"{name} {part}".encode() + split[part].hashes.tobytes() + split[part].labels.tobytes())
        return digest.hexdigest()[:24]


def populate(assignment: Assignment, settings: Settings) -> Population:
    dataset = assignment.dataset
    sites = {}
    for index, name in enumerate(assignment.names):
        own = np.flatnonzero(assignment.sites == index)
        sites[name] = Split(*(dataset.rows.take(own[assignment.parts[own] == part]) for part in range(len(PARTS))))
    flipping, scaling = choose_attackers(assignment.names, settings)
    trained_classes = np.unique(dataset.rows.labels[assignment.parts == 0])
    sites |= {name: flip_labels(sites[name], trained_classes) for name in flipping}
    origin = assignment.origin.replace(flipping_sites=flipping, scaling_sites=scaling)
    return Population(dataset.layout.name, dataset.columns, dataset.classes, sites, origin)
