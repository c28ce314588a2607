"""Dealing rows to simulated sites. A partition is each class's shares over the sites."""

from collections.abc import Callable

import numpy as np

from fedsharc.shared.data.split import PARTS, Split
from fedsharc.shared.errors import InputError
from fedsharc.shared.settings import Settings

_DIRICHLET_TRIES = 1000

Shares = Callable[[np.ndarray, Settings, np.random.Generator], np.ndarray]


def deal(split: Split, classes: int, settings: Settings) -> list[Split]:
    """Give every row to one site. A site's three parts have the same class proportions."""
    rng = np.random.default_rng(settings.partition_seed)
    class_rows = np.bincount(split.train.labels, minlength=classes)
    if class_rows.sum() < settings.sites * settings.smallest_site:
        raise InputError(
            f"sites: {class_rows.sum():,} training rows cannot give {settings.sites} sites "
            f"{settings.smallest_site} each. Use fewer sites or more rows, or lower smallest_site."
        )
    shares = _SHARES[settings.partition](class_rows, settings, rng)
    owners = {part: _owners(split[part].labels, shares, rng) for part in PARTS}
    return [Split(*(split[part].take(owners[part] == site) for part in PARTS)) for site in range(settings.sites)]


def _iid(class_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    return np.full((len(class_rows), settings.sites), 1 / settings.sites)


def _dirichlet(class_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    for _ in range(_DIRICHLET_TRIES):
        shares = rng.dirichlet(np.full(settings.sites, settings.dirichlet_alpha), len(class_rows))
        if _apportion(class_rows, shares).sum(axis=0).min() >= settings.smallest_site:
            return shares
    raise InputError(
        f"dirichlet_alpha: none of {_DIRICHLET_TRIES:,} draws at {settings.dirichlet_alpha} gave all "
        f"{settings.sites} sites {settings.smallest_site} training rows. Raise --alpha, use fewer sites, "
        "or lower smallest_site."
    )


def _apportion(class_rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Whole rows [classes, sites]. A class's odd rows go to the sites that earlier classes left short."""
    counts, owed = np.zeros(shares.shape, int), np.zeros(shares.shape[1])
    for label, exact in enumerate(class_rows[:, None] * shares):
        counts[label] = np.floor(exact)
        remainder = exact - counts[label]
        claims = np.where(remainder > 0, remainder + owed * np.minimum(shares[label] * len(owed), 1), -np.inf)
        counts[label, np.argsort(-claims, kind="stable")[: class_rows[label] - counts[label].sum()]] += 1
        owed += exact - counts[label]
    return counts


def _owners(labels: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    owners = np.empty(len(labels), int)
    for label, counts in enumerate(_apportion(np.bincount(labels, minlength=len(shares)), shares)):
        owners[labels == label] = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return owners


_SHARES: dict[str, Shares] = {"iid": _iid, "dirichlet": _dirichlet}
