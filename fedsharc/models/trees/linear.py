"""A linear classifier on the places of a row's bins, from which `residual` boosting starts."""

from typing import Literal

import numpy as np

from fedsharc.core.deferred import scipy
from fedsharc.core.records import Record
from fedsharc.features.histograms import MISSING


class Linear(Record):
    kind: Literal["linear"] = "linear"
    sizes: np.ndarray  # each feature's bins
    layer: np.ndarray  # float64 [classes, features + 1], with the bias last

    @property
    def parameters(self) -> int:
        return self.layer.size

    @property
    def table(self) -> np.ndarray:
        """[features, codes]: evenly spaced between -1 and 1, and 0 for a missing value."""
        places = (2 * np.arange(MISSING + 1) + 1) / self.sizes[:, None] - 1
        return np.where(places < 1, places, 0)

    def inputs(self, codes: np.ndarray) -> np.ndarray:
        return self.table[np.arange(len(self.sizes)), codes]

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(self.inputs(codes) @ self.layer[:, :-1].T + self.layer[:, -1], axis=1)
