"""How a site fills its batches with stand-ins, so that it does not forget the classes that it lacks."""

import numpy as np

_MIN_REAL_SHARE = 0.5


def rehearsal_mix(own: np.ndarray, shared: np.ndarray, described: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of a batch in real rows, and in stand-ins. Together they sum to 1.

    `own` is the site's class mix and `shared` the federation's. Real rows fill a class's place as far as
    they reach, so a site that holds the shared mix rehearses nothing. A class that has no stand-ins, or
    that dominates the site, may take more than its place.
    """
    real = np.where(described, np.maximum(np.minimum(own, shared), _MIN_REAL_SHARE * own), own)
    lacking = np.maximum(shared - real, 0) * described
    if lacking.sum() < 1e-9:
        return real / real.sum(), np.zeros_like(real)
    return real, lacking / lacking.sum() * max(1 - real.sum(), 0)
