"""The one mapping from feature values to network inputs that all sites share."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedsharc.core.records import Record
from fedsharc.features.category_encoder import CategoryEncoder
from fedsharc.features.histograms import MISSING, Bins, Distribution, balanced_mass

# Far past any training row, and within float16's range.
MAX_Z_SCORE = 1e4


class RankEncoding(Record):
    """Each value becomes its bin's rank in [0, 1]. Columns span nine orders of magnitude; ranks do not."""

    kind: Literal["rank"] = "rank"
    bins: Bins
    ranks: np.ndarray  # float32 [features, 256], indexed by code

    @classmethod
    def fit(cls, distribution: Distribution) -> "RankEncoding":
        mass = balanced_mass(distribution.counts)[:, :MISSING]
        by_mass = (mass.cumsum(axis=1) - mass / 2) / np.maximum(mass.sum(axis=1, keepdims=True), 1e-12)
        by_order = np.minimum((np.arange(MISSING) + 0.5) / distribution.bins.sizes[:, None], 1)
        # By mass alone, the rare values of a column that is nearly always zero would share one rank.
        ranks = (by_mass + by_order) / 2
        median = np.take_along_axis(ranks, np.abs(by_mass - 0.5).argmin(axis=1, keepdims=True), axis=1)
        return cls(bins=distribution.bins, ranks=np.hstack([ranks, median]).astype(np.float32))

    @property
    def orders(self) -> CategoryEncoder:
        return self.bins.orders

    def select(self, columns: Sequence[int]) -> "RankEncoding":
        return RankEncoding(bins=self.bins.select(columns), ranks=self.ranks[list(columns)])

    def beside(self, other: "RankEncoding") -> "RankEncoding":
        return RankEncoding(bins=self.bins.beside(other.bins), ranks=np.vstack([self.ranks, other.ranks]))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """float32 [rows, features]. A missing value takes the median's rank."""
        return self.ranks[np.arange(len(self.ranks)), self.bins.codes(values)]


class StandardEncoding(Record):
    """Z-scores, as in the paper."""

    kind: Literal["standard"] = "standard"
    mean: np.ndarray  # float64 [features]
    deviation: np.ndarray
    orders: CategoryEncoder = CategoryEncoder()  # stored under this name

    def select(self, columns: Sequence[int]) -> "StandardEncoding":
        chosen = list(columns)
        return self.replace(mean=self.mean[chosen], deviation=self.deviation[chosen], orders=self.orders.select(chosen))

    def beside(self, other: "StandardEncoding") -> "StandardEncoding":
        return StandardEncoding(
            mean=np.append(self.mean, other.mean),
            deviation=np.append(self.deviation, other.deviation),
            orders=self.orders.beside(other.orders, len(self.mean), len(other.mean)),
        )

    def with_categories(self, distribution: Distribution) -> "StandardEncoding":
        """A categorical column is scored by the places of its values."""
        mean, deviation, orders = self.mean.copy(), self.deviation.copy(), distribution.bins.orders
        for column in (column for column, places in enumerate(orders.places) if places is not None):
            rows, places = distribution.counts[:, column, :MISSING].sum(axis=0) + 1e-12, np.arange(MISSING)
            mean[column] = np.average(places, weights=rows)
            deviation[column] = np.average((places - mean[column]) ** 2, weights=rows) ** 0.5
        return StandardEncoding(mean=mean, deviation=deviation, orders=orders)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """float32 [rows, features]. A missing value takes the mean."""
        scores = np.clip((self.orders.apply(values) - self.mean) / self.deviation, -MAX_Z_SCORE, MAX_Z_SCORE)
        return np.nan_to_num(scores).astype(np.float32)


Encoding = RankEncoding | StandardEncoding
