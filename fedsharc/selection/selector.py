"""What a selector is. Each file in `selectors/` assigns one to `selector`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsharc.core.records import Record
from fedsharc.core.registry import Registry


class Rules(Record):
    selector: str = "boruta-shap"
    boruta_alpha: float = 0.05
    most: int = 0  # features, for a selector that cannot rank them all
    benign: int | None = None  # among the classes


@dataclass(frozen=True)
class Sample:
    """Labels run from 0, with at least two classes. Any first rows are spread evenly over the classes."""

    codes: np.ndarray  # [rows, columns]
    labels: np.ndarray
    rules: Rules  # with `benign` among these labels
    rng: np.random.Generator
    values: np.ndarray  # the same rows as they were read, NaN where missing

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def seed(self) -> int:
        return int(self.rng.integers(2**31))


@dataclass(frozen=True)
class Ranking:
    shares: np.ndarray  # [classes, columns], or [columns] for all classes alike; from 0 to 1
    confirmed: np.ndarray  # bool [columns]: those that the site backs

    @classmethod
    def by_importance(cls, importance: np.ndarray) -> "Ranking":
        """Each class's shares sum to 1. A column is backed if it has more than an even share."""
        importance = np.nan_to_num(importance, posinf=1e12).clip(0)
        shares = importance / np.maximum(importance.sum(axis=-1, keepdims=True), 1e-12)
        return cls(shares, np.atleast_2d(shares).mean(axis=0) > 1 / shares.shape[-1])


@dataclass(frozen=True)
class Selector:
    rank: Callable[[Sample], Ranking]  # runs at each site
    description: str  # for the report, after "Each site"
    needs_count: bool = False  # it reads `Rules.most`, so its ballots serve one number of features only
    votes_by_frequency: bool = False  # its shares are 0 or 1, and a feature stays if enough attacks chose it
    keeps_count: bool = False  # the vote keeps as many features as a site backs on average


SELECTORS = Registry[Selector]("fedsharc.selection.selectors", "selector")
