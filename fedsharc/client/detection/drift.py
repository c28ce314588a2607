"""Whether rows lie far from the training rows. The model cannot tell: past its last bin, all values look alike."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedsharc.shared.profile import Profile

FAR = 3  # times beyond the range


@dataclass(frozen=True)
class Ranges:
    low: np.ndarray  # [..., features]
    high: np.ndarray
    resolution: np.ndarray

    @classmethod
    def of_training(cls, profile: Profile) -> "Ranges":
        return cls(profile.reach[0], profile.reach[1], profile.resolution)

    def widened(self, values: np.ndarray) -> "Ranges":
        """To hold these rows too. A feature without a range keeps none."""
        low, high = np.fmin.reduce(np.vstack([self.low, values])), np.fmax.reduce(np.vstack([self.high, values]))
        return replace(self, low=np.minimum(self.low, low), high=np.maximum(self.high, high))

    def excess(self, values: np.ndarray) -> np.ndarray:
        """[rows, features]: about the log of the factor by which a value lies outside; 0 inside, and if missing."""
        excess = np.zeros(values.shape)
        low, high, resolution = np.broadcast_arrays(self.low, self.high, self.resolution, values)[:3]
        outside = (values < low) | (values > high)
        # A logarithm that passes through zero, a little below the smallest value that training saw.
        found, unit = values[outside].astype(np.float64), resolution[outside].astype(np.float64) / 10
        excess[outside] = np.abs(np.arcsinh(found / unit) - np.arcsinh(found.clip(low[outside], high[outside]) / unit))
        return excess

    def are_far(self, values: np.ndarray) -> np.ndarray:
        far, suspects = np.zeros(len(values), bool), ((values < self.low) | (values > self.high)).any(axis=1)
        far[suspects] = self.excess(values[suspects]).max(axis=1) > math.log(FAR)
        return far
