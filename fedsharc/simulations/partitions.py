"""Dealing rows to simulated sites: by each stratum's shares, or as the rows' files or one of their columns say."""

from collections.abc import Callable, Sequence
from os.path import commonpath
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.data.dataset import Dataset
from fedsharc.data.options import DATAFRAME
from fedsharc.data.parts import NO_PART, TEST, TRAIN
from fedsharc.data.readers.sources import without_suffixes
from fedsharc.shared.settings import MAX_SITES, Settings

_DRAWS = 1000

# Training rows in each stratum -> shares [strata, sites].
Shares = Callable[[np.ndarray, Settings, np.random.Generator], np.ndarray]


def numbered_sites(count: int) -> list[str]:
    return [f"site-{index + 1:0{len(str(count))}}" for index in range(count)]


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


def sites_as_given(
    dataset: Dataset, classes: np.ndarray, parts: np.ndarray, settings: Settings
) -> tuple[list[str], np.ndarray]:
    """The sites' names, and the site of each row that has a part. Test rows of no such site are dealt by class."""
    column, from_names = settings.site_column, dataset.layout.name_columns
    if settings.partition == "column" and not (column := column or next(iter(from_names), "")):
        raise InputError("partition: the column partition needs the column that names the sites. Add --site-column.")
    if settings.partition == "column" and not all(table.has(column) for table in dataset.tables):
        # Where the pattern finds nothing, the first folder or file in which the paths differ serves.
        found = [dataset.layout.column_from_path(column, table.title) for table in dataset.tables]
        firsts = [without_suffixes(name.partition("/")[0]) for name in file_names(dataset)]
        tags, tagged = _tags_of_tables(dataset, [own or first for own, first in zip(found, firsts, strict=True)])
    elif settings.partition == "column":
        tags, tagged = _tags(dataset, column)
    elif settings.data == (DATAFRAME,):
        tags, tagged = _tags_of_tables(dataset, [table.title for table in dataset.tables])
    else:
        paths = _folder_names(dataset, settings) if settings.partition == "folders" else file_names(dataset)
        tags, tagged = _tags_of_tables(dataset, [without_suffixes(path) for path in paths])
    tagged, classes, parts = (array[parts != NO_PART] for array in (tagged, classes, parts))
    names = sorted(tags[index] for index in np.flatnonzero(np.bincount(tagged[parts != TEST])))
    if "" in names:
        raise InputError(f"site_column: some rows have no value in '{settings.site_column}'. Give each row its site.")
    place = {name: index for index, name in enumerate(names)}
    sites = np.array([place.get(tag, -1) for tag in tags], np.int16)[tagged]
    held = np.zeros((classes.max() + 1, len(names)))
    np.add.at(held, (classes[parts == TRAIN], sites[parts == TRAIN]), 1)
    if (smallest := held.sum(axis=0)).min() < settings.smallest_site:
        raise InputError(
            f"partition: the site '{names[smallest.argmin()]}' has {smallest.min():.0f} training rows, under the "
            f"{settings.smallest_site} of smallest_site. Lower that, or merge the site with another."
        )
    held[~held.any(axis=1)] = 1
    rng, homeless = np.random.default_rng(settings.partition_seed), sites < 0
    sites[homeless] = deal_by_shares(classes[homeless], parts[homeless], held / held.sum(axis=1, keepdims=True), rng)
    return names, sites


def file_names(dataset: Dataset) -> list[str]:
    """Each table's path, shortened to what tells it from the other training, or the other test, files."""
    border, titles = len(dataset.tables) - dataset.test_tables, [table.title for table in dataset.tables]
    return [*_shortened(titles[:border]), *_shortened(titles[border:])]


def _shortened(titles: Sequence[str]) -> list[str]:
    paths = [Path(title).absolute() for title in titles]
    root = commonpath([path.parent for path in paths]) if paths else ""
    return [path.relative_to(root).as_posix() for path in paths]


def _folder_names(dataset: Dataset, settings: Settings) -> list[str]:
    """For each table, the shortened path of the given folder, or file, that it came from."""
    border, names = len(dataset.tables) - dataset.test_tables, []
    for tables, paths in ((dataset.tables[:border], settings.data), (dataset.tables[border:], settings.test)):
        # The publishers' test file may have come with DATA.
        given = sorted((Path(path).absolute() for path in (*settings.data, *paths)), key=lambda path: -len(path.parts))
        own = [Path(table.title).absolute() for table in tables]
        names += _shortened(
            [str(next((folder for folder in given if path.is_relative_to(folder)), path)) for path in own]
        )
    return names


def _tags_of_tables(dataset: Dataset, names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    places = dict[str, int]()
    tagged = np.repeat(np.array(_numbered(places, names), np.int16), [table.rows for table in dataset.tables])
    return list(places), tagged


def _tags(dataset: Dataset, column: str) -> tuple[list[str], np.ndarray]:
    places = dict[str, int]()
    coded = [table.coded(column, lambda texts: _numbered(places, texts)) for table in dataset.tables]
    return list(places), np.concatenate(coded)


def _numbered(places: dict[str, int], texts: Sequence[str]) -> list[int]:
    """Each text's place in `places`, which takes in the new ones."""
    numbers = [places.setdefault(text.strip(), len(places)) for text in texts]
    if len(places) > MAX_SITES:
        raise InputError(f"partition: it makes more than the limit of {MAX_SITES:,} sites. Merge some.")
    return numbers
