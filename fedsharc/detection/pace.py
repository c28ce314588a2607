"""More of an attack must not silence its alert, though a model may well be less sure of a faster flood."""

import numpy as np

from fedsharc.data.layouts.window_rules import FLOODS, comes_from_packets
from fedsharc.detection.detector import Detector
from fedsharc.detection.drift import Ranges

_PACES = 2.0 ** np.arange(8, 19)  # packets a second


def lowest_benign_scores(detector: Detector, values: np.ndarray, probabilities: np.ndarray, benign: int) -> np.ndarray:
    """Each row's probability of being benign, or the lowest that it would have at a slower pace.

    The latter is for floods and for rows faster than benign ones usually are, so it adds next to no false alarms.
    """
    scores, bundle = probabilities[:, benign].copy(), detector.bundle
    if not comes_from_packets(bundle.layout):
        return scores
    features, profile = bundle.model.features, bundle.profile
    usual = Ranges(profile.usual[0, benign], profile.usual[1, benign], profile.resolution)
    is_flood = flood_classes(detector)[probabilities.argmax(axis=1)]
    if len(rows := np.flatnonzero(is_flood | usual.are_faster(values, features).any(axis=1))):
        slower = np.repeat(values[None, rows], len(_PACES), axis=0)
        for name, limit, bounds in (("Rate", np.minimum, _PACES), ("IAT", np.maximum, 1 / _PACES)):
            if name in features:
                slower[..., features.index(name)] = limit(slower[..., features.index(name)], bounds[:, None])
        slowed = detector.probabilities(slower.reshape(-1, len(features)))[:, benign].reshape(len(_PACES), -1)
        scores[rows] = np.minimum(scores[rows], slowed.min(axis=0))
    return scores


def flood_classes(detector: Detector) -> np.ndarray:
    """bool [classes]. A binary model has none."""
    category = detector.bundle.layout.class_of_label("category")
    return np.array([category.get(name) in FLOODS for name in detector.bundle.model.classes])
