"""A site's rows as the tree models see them."""

from dataclasses import dataclass

import numpy as np

from fedsharc.shared.histograms import MISSING, Bins
from fedsharc.shared.models.oversampling import oversample
from fedsharc.shared.records import Record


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

    def oversampled(self, binning: Binning, seed: int) -> "BinnedRows":
        if max(binning.smote_factors) == 1:
            return self
        sizes = binning.bins.sizes
        places = np.where(self.codes == MISSING, sizes // 2, self.codes) / sizes
        places, labels = oversample(places, self.labels, binning.smote_factors, seed)
        return BinnedRows(
            np.vstack([self.codes, np.rint(places[self.real :] * sizes).astype(np.uint8)]), labels, self.real
        )
