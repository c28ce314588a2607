"""Krum (Blanchard et al., 2017): the update that is closest to its n - f - 2 nearest neighbours."""

import numpy as np
from scipy.spatial.distance import cdist

from fedsharc.shared.settings import Settings
from fedsharc.strategies import Strategy


def _krum(updates: np.ndarray, rows: np.ndarray, settings: Settings) -> np.ndarray:
    neighbours = max(len(updates) - int(settings.distrusted_share * len(updates)) - 2, 1)
    distances = np.sort(cdist(updates, updates, "sqeuclidean"), axis=1)
    return updates[distances[:, 1 : neighbours + 1].sum(axis=1).argmin()]


strategy = Strategy(combine=_krum)
