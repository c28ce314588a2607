"""A site's rows as the tree models see them."""

from dataclasses import dataclass

import numpy as np

from fedsharc.core.records import Record
from fedsharc.features.histograms import MISSING, Bins
from fedsharc.models.smote import oversample


class Binning(Record):
    """The terms on which all sites bin their rows for one training."""

    features: tuple[str, ...]
    classes: tuple[str, ...]  # the model's
    bins: Bins
    smote_factors: tuple[float, ...]
    seed: int


@dataclass(frozen=True)
class BinnedRows:
    codes: np.ndarray
    labels: np.ndarray  # -1 for a class that the model lacks
    real: int  # the first rows. Those that SMOTE made do not count towards a leaf's fewest rows.

    def shard(self, index: int, shards: int) -> "BinnedRows":
        first, end = (len(self.codes) * each // shards for each in (index, index + 1))
        return BinnedRows(self.codes[first:end], self.labels[first:end], max(min(self.real, end) - first, 0))

    def oversampled(self, binning: Binning, seed: int) -> "BinnedRows":
        if max(binning.smote_factors) == 1:
            return self
        sizes, is_missing = binning.bins.sizes, self.codes == MISSING
        # Being missing is interpolated too, so that a made row follows the nearer of its two rows.
        places = np.hstack([np.where(is_missing, sizes // 2, self.codes) / sizes, is_missing])
        places, labels = oversample(places, self.labels, binning.smote_factors, seed)
        made, are_missing = np.hsplit(places[self.real :], 2)
        codes = np.where(are_missing > 0.5, MISSING, np.rint(made * sizes)).astype(np.uint8)
        return BinnedRows(np.vstack([self.codes, codes]), labels, self.real)
