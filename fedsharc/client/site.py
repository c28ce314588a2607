"""A site: its name, its rows and its hardware."""

import zlib
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from fedsharc.client.secret_sample import SecretSample
from fedsharc.client.stores import Store
from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Arrays
from fedsharc.core.version import __version__
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.split import Part, Split
from fedsharc.shared.messages.question import SiteInfo

Kept = TypeVar("Kept")


@dataclass
class Site:
    name: str
    layout: Layout
    columns: tuple[str, ...]
    classes: tuple[str, ...]  # all those of the task
    rows: Split
    hardware: Hardware
    memory: MutableMapping[str, Arrays] = field(default_factory=dict)  # of earlier questions; unlike `keep`, no cache
    private_store: Store | None = None  # for what nobody else knows, where it must outlive the process
    fewest_rows: int = 0  # behind a statistic, by its policy
    secret_sample: SecretSample | None = None  # that its training rows are
    _kept: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def info(self) -> SiteInfo:
        about = {name: getattr(self, name) for name in ("layout", "columns", "classes", "hardware")}
        return SiteInfo(site=self.name, version=__version__, **about)

    def values(self, part: Part, features: Sequence[str]) -> np.ndarray:
        return self.rows[part].values[:, [self.columns.index(name) for name in features]]

    def labels(self, part: Part, classes: Sequence[str]) -> np.ndarray:
        """Each row's index into a model's `classes`, or -1 for a class that the model lacks."""
        indices = np.array([classes.index(name) if name in classes else -1 for name in self.classes])
        return indices[self.rows[part].labels]

    def class_indices(self, classes: Sequence[str]) -> np.ndarray:
        """Where a model's `classes` stand among the task's."""
        return np.array([self.classes.index(name) for name in classes])

    def sample(self, classes: Sequence[str], rates: Sequence[float], *salts: int, at_least: int = 0) -> np.ndarray:
        """A mask of the training rows, at each class's rate. It goes by hash, so not by who holds a row."""
        draws, labels = uniform_from_hash(self.rows.train.hashes, *salts), self.labels("train", classes)
        chosen = draws < np.array(rates)[labels]
        for label in np.flatnonzero(rates) if at_least else ():
            rows = np.flatnonzero(labels == label)
            chosen[rows[np.argsort(draws[rows])[:at_least]]] = True
        return chosen

    def weighed_sample(
        self, classes: Sequence[str], rates: Sequence[float], *salts: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `sample`, with the policy's fewest rows; and for each class, the rows that one of its own stands for."""
        rows = np.bincount(self.labels("train", classes), minlength=len(classes))
        raised = np.clip(self.fewest_rows / np.maximum(rows, 1), rates, 1)
        return self.sample(classes, raised.tolist(), *salts, at_least=self.fewest_rows), 1 / raised

    @property
    def secrets(self) -> Store:
        return self.private_store or self.memory

    def outgoing(self, reply: Arrays) -> Arrays:
        """The reply as it leaves. Simulated attackers override this."""
        return reply

    def rng(self, *seeds: int) -> np.random.Generator:
        """Depends on the question and the site's name alone, so a repeated question gets the same answer."""
        return np.random.default_rng([zlib.crc32(self.name.encode()), *seeds])

    def keep(self, slot: str, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` returns, kept between messages until the slot is asked for under another key."""
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept[slot] = key, make()
        return self._kept[slot][1]

    def forget(self, slot: str) -> None:
        self._kept.pop(slot, None)
