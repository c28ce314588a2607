"""What a model folder keeps of the training rows, for explanations, drift and thresholds. All of it comes from sums."""

import numpy as np

from fedsharc.core.records import Record, optional
from fedsharc.features.histograms import MISSING, Distribution, balanced_mass

FAR = 3  # times beyond the reach
_BAND = 8  # the factor to which a single row's extreme value shows in it
_TAIL = 0.005  # of a class's rows, on either side of its usual range
_TAIL_ROWS = 5
_QUANTILES = 64


class Profile(Record):
    """A categorical feature has no range, and NaN in place of one."""

    background: np.ndarray  # made-up rows [rows, features], against which SHAP values are taken
    quantiles: np.ndarray  # [levels, features], evenly spaced
    reach: np.ndarray  # [lowest and highest, features]: no training row is FAR times beyond it
    usual: np.ndarray  # [lowest and highest, classes, features]
    resolution: np.ndarray  # [features]: the smallest magnitude above zero
    # [attack and benign, score bins]: validation rows by their probability of being benign. None in a private run.
    benign_scores: np.ndarray | None
    # Without those: the probability of benign that few made-up benign rows fall below.
    made_up_threshold: float | None = None
    noised_threshold: float | None = optional(None)  # in a private run: for about 1% of the benign validation rows

    @classmethod
    def of(
        cls, distribution: Distribution, exact: Distribution, background: np.ndarray, benign_scores: np.ndarray | None
    ) -> "Profile":
        typical, columns = distribution.typical, np.arange(len(distribution.typical))
        reach = np.stack([typical[:, 0], typical[columns, distribution.bins.sizes - 1]])
        edges = np.column_stack([reach[0], distribution.bins.cuts, reach[1]])
        edges = np.where(np.isinf(edges), reach[1][:, None], edges)
        # Smoothing fattens the tails, and a large class's exact range does not rest on single rows.
        is_large = distribution.class_rows * _TAIL >= _TAIL_ROWS
        counts = np.where(is_large[:, None, None], exact.counts, distribution.counts)
        low, high = (_bin_at(counts[:, :, :MISSING], share) for share in (_TAIL, 1 - _TAIL))
        usual = np.stack([edges[columns, low], edges[columns, high + 1]])
        for column, places in enumerate(distribution.bins.orders.places):
            if places is not None:
                reach[:, column] = usual[:, :, column] = np.nan
        mass = balanced_mass(distribution.counts)[:, :MISSING]
        codes = np.stack([_bin_at(mass, (level + 0.5) / _QUANTILES) for level in range(_QUANTILES)])
        magnitudes = np.where(np.abs(typical) > np.finfo(np.float32).tiny, np.abs(typical), np.inf)
        return cls(
            background=background,
            quantiles=distribution.values_of(codes),
            reach=reach,
            usual=usual,
            resolution=np.nan_to_num(magnitudes.min(axis=1), posinf=1),
            benign_scores=benign_scores,
        )

    def reaching(self, span: np.ndarray) -> "Profile":
        """Widened just so much that nothing in `span`, rounded outwards, is far."""
        sizes = np.where(np.abs(span) > np.finfo(np.float32).tiny, np.abs(span), np.nan)
        powers, is_outer = np.log2(sizes) / np.log2(_BAND), span * [[-1], [1]] > 0
        bounds = np.where(is_outer, _BAND ** np.ceil(powers) / (0.99 * FAR), _BAND ** np.floor(powers) * 0.99 * FAR)
        low, high = (np.sign(span) * np.nan_to_num(bounds).clip(max=np.finfo(np.float32).max)).astype(np.float32)
        return self.replace(reach=np.stack([np.minimum(self.reach[0], low), np.maximum(self.reach[1], high)]))


def _bin_at(counts: np.ndarray, share: float) -> np.ndarray:
    """Along the last axis, the bin that holds that quantile."""
    running = counts.cumsum(axis=-1)
    return (running >= share * running[..., -1:]).argmax(axis=-1)
