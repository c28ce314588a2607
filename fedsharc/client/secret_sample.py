"""Which training rows a real site uses in a masked run.

Secure aggregation shows the coordinator only totals, but two totals of the same rows subtract: one with a site and
one without it leave that site's own. So every site leaves out a secret tenth of its rows, and another tenth whenever
the run or its sites change. The difference is then mostly that of the others' samples.
"""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedsharc.client.stores import Store, load, save
from fedsharc.core.records import Record
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.split import MAX_COPIES

SHARE = 0.9
# Of distinct rows in a class. Where the class is rare everywhere, no sample of the others' rows would cover fewer.
MIN_GROUP = 3
_SLOT = "sample"


class _Secret(Record):
    token: str


@dataclass(frozen=True)
class SecretSample:
    salts: tuple[int, ...]

    @classmethod
    def of(cls, run_store: Store, cohort: Sequence[str]) -> Self:
        """The same after a restart, so that a resumed run equals an unbroken one."""
        if not (secret := load(run_store, _SLOT, _Secret)):
            save(run_store, _SLOT, secret := _Secret(token=secrets.token_hex(16)))
        digest = hashlib.sha256(repr((secret.token, sorted(cohort))).encode()).digest()
        return cls(tuple(np.frombuffer(digest, "<u8", 2).tolist()))

    def keeps(self, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A mask of these training rows. Copies of a row stay or go together."""
        drawn = uniform_from_hash(hashes, *self.salts) < SHARE
        return drawn & ~in_tiny_classes(hashes, labels, drawn)


def in_tiny_classes(hashes: np.ndarray, labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A mask of the rows whose class has under MIN_GROUP distinct rows `among` these."""
    rows = np.bincount(labels[among], minlength=labels.max(initial=0) + 1)
    for label in np.flatnonzero(rows <= MIN_GROUP * MAX_COPIES):
        rows[label] = len(np.unique(hashes[among & (labels == label)]))
    return rows[labels] < MIN_GROUP
