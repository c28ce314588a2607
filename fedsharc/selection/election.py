"""From each class's shares of importance to one list of features."""

import numpy as np
from scipy.special import rel_entr

from fedsharc.core.limits import MIN_ROWS
from fedsharc.features.histograms import Distribution

_MIN_ATTACKS = 3


def elect(shares: np.ndarray, most: int) -> list[int]:
    """At most `most` columns, best first, from `shares` [classes, columns]. Zero shares are never chosen.

    Each pick adds most to the sum over classes of the square root of the share covered so far. A class
    that is still poorly served thus outweighs several that are well served already.
    """
    covered = np.zeros((len(shares), 1))
    elected: list[int] = []
    for _ in range(min(most, shares.any(axis=0).sum())):
        gains = (np.sqrt(covered + shares) - np.sqrt(covered)).sum(axis=0)
        gains[elected] = -1
        elected.append(int(gains.argmax()))
        covered += shares[:, elected[-1:]]
    return elected


def elect_by_frequency(support: np.ndarray, most: int) -> list[int]:
    """ShapRFECV's vote. `support` [classes, columns] is the share of a class's rows whose sites chose the column.

    A column stays if three attacks chose it, or half of them where there are under five.
    If that leaves nothing, every column with some support stays.
    """
    attacks = (support >= 0.5).sum(axis=0)
    is_kept = attacks >= min(_MIN_ATTACKS, -(-support.any(axis=1).sum() // 2))
    is_kept = is_kept if is_kept.any() else support.sum(axis=0) > 0
    order = np.lexsort((-support.sum(axis=0), -attacks))
    return order[is_kept[order]][:most].tolist()


def shares_from_histograms(distribution: Distribution) -> np.ndarray:
    """[classes, columns]: shares by how far a class's histogram lies from those of the other classes.

    The distance is the squared Jensen-Shannon divergence, less its expected sampling noise. A class of
    fewer than MIN_ROWS rows gets zeros.
    """
    rows = distribution.class_rows
    known = np.flatnonzero(rows >= MIN_ROWS)
    shares = np.zeros(distribution.counts.shape[:2])
    histograms = distribution.counts / np.maximum(rows, 1)[:, None, None]
    for label in known if len(known) > 1 else []:
        own, rest = histograms[label], histograms[known[known != label]].mean(axis=0)
        middle = (own + rest) / 2
        divergence = (rel_entr(own, middle) + rel_entr(rest, middle)).sum(axis=1) / 2
        noise = ((own > 0).sum(axis=1) - 1) / (8 * rows[label])
        shares[label] = np.maximum(divergence - noise, 1e-3) ** 2
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-12)
