"""Simulated sites that attack the training. Their validation and test rows stay true, to measure the harm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedsharc.client.site import Site
from fedsharc.core.errors import InputError
from fedsharc.core.records import Arrays
from fedsharc.data.split import Split
from fedsharc.shared.settings import Settings


@dataclass
class ScalingSite(Site):
    """Multiplies its network updates and gradients by a factor, and answers all else truthfully."""

    factor: float = 1.0

    def outgoing(self, reply: Arrays) -> Arrays:
        return reply | {name: reply[name] * self.factor for name in reply.keys() & {"update", "gradient"}}


def choose_attackers(names: Sequence[str], settings: Settings) -> tuple[list[str], list[str]]:
    """The sites that flip labels, and others that scale updates."""
    flipping, attackers = settings.flipping_sites, settings.flipping_sites + settings.scaling_sites
    if attackers > len(names):
        raise InputError(f"flipping_sites and scaling_sites: together they exceed the {len(names)} sites. Lower them.")
    order = np.random.default_rng(settings.partition_seed).permutation(names).tolist()
    return sorted(order[:flipping]), sorted(order[flipping:attackers])


def flip_labels(split: Split, classes: np.ndarray) -> Split:
    """Each training label becomes the next of `classes`, and the last becomes the first."""
    flipped = np.roll(classes, -1)[np.searchsorted(classes, split.train.labels)]
    return replace(split, train=replace(split.train, labels=flipped))
