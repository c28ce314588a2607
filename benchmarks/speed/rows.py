"""The same rows for both sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.measuring import Measured
from fedsharc.data.split import Rows
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.population import Population, populate

Files = dict[str, str]  # the settings `data` and `test`, or nothing for synthetic traffic
SKEWED = {"partition": "dirichlet", "dirichlet_alpha": 0.1}


@dataclass(frozen=True)
class Compared:
    work: str
    peer: Measured
    own: Measured
    quality: str


def dealt(files: Files, **changes: Any) -> tuple[Population, Settings]:
    settings = resolve_settings(files | {"device": "cpu"} | changes)
    return populate(assign(settings), settings), settings


def pooled(population: Population, part: str) -> Rows:
    return Rows.join([split[part] for split in population.sites.values()])


def standardised(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.nan_to_num((values - np.nanmean(like, axis=0)) / np.maximum(np.nanstd(like, axis=0), 1e-9))
