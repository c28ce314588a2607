"""Dealing rows to simulated sites. A partition is each stratum's shares over the sites."""

from collections.abc import Callable, Sequence

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.shared.settings import Settings

_DRAWS = 1000

# Training rows in each stratum -> shares [strata, sites].
Shares = Callable[[np.ndarray, Settings, np.random.Generator], np.ndarray]


def deal(strata: np.ndarray, parts: np.ndarray, settings: Settings, left_out: Sequence[int] = ()) -> np.ndarray:
    """Each row's site. A site's three parts have the same proportions of the strata, such as the classes."""
    rng = np.random.default_rng(settings.partition_seed)
    stratum_rows = np.bincount(strata[parts == 0], minlength=max((strata.max(), *left_out)) + 1)
    if stratum_rows.sum() < settings.sites * settings.smallest_site:
        raise InputError(
            f"sites: {stratum_rows.sum():,} training rows cannot give {settings.sites} sites "
            f"{settings.smallest_site} each. Use fewer sites or more rows, or lower smallest_site."
        )
    # A stratum that only the test rows have is shared evenly, and must not change the others' draws.
    held, shares = stratum_rows > 0, _iid(stratum_rows, settings, rng)
    # One that was left out of training keeps its draw, for the same reason.
    held[list(left_out)] = True
    for _ in range(_DRAWS):
        shares[held] = _SHARES[settings.partition](stratum_rows[held], settings, rng)
        if _apportion(stratum_rows, shares).sum(axis=0).min() >= settings.smallest_site:
            return deal_by_shares(strata, parts, shares, rng)
    raise InputError(
        f"partition: none of {_DRAWS:,} {settings.partition} draws gave all {settings.sites} sites "
        f"{settings.smallest_site} training rows. Raise --alpha or classes_per_site, use fewer sites, "
        "or lower smallest_site."
    )


def deal_by_shares(strata: np.ndarray, parts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sites = np.empty(len(strata), np.int16)
    for part in np.flatnonzero(np.bincount(parts)):
        in_part = parts == part
        for stratum, counts in enumerate(_apportion(np.bincount(strata[in_part], minlength=len(shares)), shares)):
            dealt = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
            sites[in_part & (strata == stratum)] = rng.permutation(dealt)
    return sites


def _iid(stratum_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    return np.full((len(stratum_rows), settings.sites), 1 / settings.sites)


def _dirichlet(stratum_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet(np.full(settings.sites, settings.dirichlet_alpha), len(stratum_rows))


def _quantity(stratum_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """The same mix everywhere. Each site gets the smallest size and a Dirichlet share of the rest."""
    least = min((settings.smallest_site + 1) / stratum_rows.sum(), 1 / settings.sites)
    sizes = least + (1 - least * settings.sites) * rng.dirichlet(np.full(settings.sites, settings.dirichlet_alpha))
    return np.tile(sizes, (len(stratum_rows), 1))


def _classes(stratum_rows: np.ndarray, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """Each site takes the classes that have the fewest holders so far, which share them evenly."""
    classes, each = len(stratum_rows), settings.classes_per_site
    if not classes / settings.sites <= each <= classes:
        raise InputError(
            f"classes_per_site: {settings.sites} sites with {each} each cannot hold the {classes} classes in the "
            f"rows. Choose from {-(-classes // settings.sites)} to {classes}, or change sites."
        )
    holds = np.zeros((classes, settings.sites))
    for site in range(settings.sites):
        holds[np.argsort(holds.sum(axis=1) + rng.random(classes))[:each], site] = 1
    return holds / holds.sum(axis=1, keepdims=True)


def _apportion(stratum_rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Whole rows [strata, sites]. A stratum's odd rows go to the sites that earlier ones left short."""
    counts, owed = np.zeros(shares.shape, int), np.zeros(shares.shape[1])
    for stratum, exact in enumerate(stratum_rows[:, None] * shares):
        counts[stratum] = np.floor(exact)
        remainder = exact - counts[stratum]
        claims = np.where(remainder > 0, remainder + owed * np.minimum(shares[stratum] * len(owed), 1), -np.inf)
        counts[stratum, np.argsort(-claims, kind="stable")[: stratum_rows[stratum] - counts[stratum].sum()]] += 1
        owed += exact - counts[stratum]
    return counts


_SHARES: dict[str, Shares] = {"iid": _iid, "dirichlet": _dirichlet, "quantity": _quantity, "classes": _classes}
