"""Whether rows lie far from the training rows. The model cannot tell: past its last bin, all values look alike."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from fedsharc.data.layouts.layout import Layout
from fedsharc.data.layouts.window_rules import comes_from_packets
from fedsharc.models.profile import FAR, Profile

# In rows of packet windows, the features that more of an attack moves, and which way.
_FASTER = {"Rate": 1, "IAT": -1}
_HIGHEST_TIME_TO_LIVE = 255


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

    def are_faster(self, values: np.ndarray, features: Sequence[str]) -> np.ndarray:
        """[rows, features]: the values that lie outside only because the packets came more quickly."""
        ways = np.array([_FASTER.get(name, 0) for name in features])
        return ((ways > 0) & (values > self.high)) | ((ways < 0) & (values < self.low))

    def are_far(self, values: np.ndarray) -> np.ndarray:
        far, suspects = np.zeros(len(values), bool), ((values < self.low) | (values > self.high)).any(axis=1)
        far[suspects] = self.excess(values[suspects]).max(axis=1) > math.log(FAR)
        return far


def are_foreign(ranges: Ranges, values: np.ndarray, features: Sequence[str], layout: Layout) -> np.ndarray:
    """The rows that are far in a way that more of an attack cannot bring about. Only these may lose their alert.

    That is known for packet windows alone: they are slower than any in training, or are not in its units.
    """
    foreign = np.zeros(len(values), bool)
    if comes_from_packets(layout):
        if paced := [place for place, name in enumerate(features) if name in _FASTER]:
            own, pace = Ranges(*(bound[paced] for bound in astuple(ranges))), values[:, paced]
            foreign |= own.are_far(np.where(own.are_faster(pace, [features[place] for place in paced]), np.nan, pace))
        if "Time_To_Live" in features:
            foreign |= values[:, features.index("Time_To_Live")] > _HIGHEST_TIME_TO_LIVE
    return foreign
