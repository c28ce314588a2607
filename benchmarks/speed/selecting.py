"""One site's selection among all the columns of 10,000 rows."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import shap
from boruta import BorutaPy
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score

from benchmarks.measuring import Measured, isolated, quickest
from benchmarks.speed.rows import Compared, Files, dealt
from fedsharc.server.stages.selection import select_features
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import take_survey
from fedsharc.shared.settings import Settings
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import Population

_ROWS, _FEATURES = 10_000, 20


def compare(files: Files) -> Iterator[Compared]:
    peer, own = stock_selection(**files), isolated(_own, files)
    (rows,) = _site(files)[0].sites.values()

    def score(columns: list[int]) -> str:
        model = LGBMClassifier(reg_lambda=1, n_jobs=1, verbosity=-1).fit(
            rows.train.values[:, columns], rows.train.labels
        )
        return f"{f1_score(rows.test.labels, model.predict(rows.test.values[:, columns]), average='macro'):.3f}"

    drawn = np.random.default_rng(0).permutation(rows.train.values.shape[1])[:_FEATURES].tolist()
    quality = (
        f"LightGBM's macro-F1 on the top {_FEATURES}: {score(peer.output)}, {score(own.output)}; random {score(drawn)}"
    )
    yield Compared("one site's selection", peer, own, quality)


@cache
def stock_selection(**files: str) -> Measured:
    return isolated(_stock, files)


def _site(files: Files) -> tuple[Population, Settings]:
    population, settings = dealt(files, sites=1, keep_artefacts=True, features=_FEATURES, stand_in_vote=False)
    ((name, split),) = population.sites.items()
    train = split.train.take(np.random.default_rng(0).permutation(len(split.train))[:_ROWS])
    return replace(population, sites={name: replace(split, train=train)}), settings


def _stock(files: Files) -> tuple[float, list[int]]:
    (rows,) = _site(files)[0].sites.values()
    values, labels, started = np.nan_to_num(rows.train.values), rows.train.labels, time.perf_counter()
    forest = RandomForestClassifier(max_depth=7, n_jobs=-1)
    boruta = BorutaPy(forest, n_estimators=100, max_iter=50, random_state=0).fit(values, labels)
    kept = np.flatnonzero(boruta.support_ | boruta.support_weak_)
    model = LGBMClassifier(verbosity=-1).fit(values[:, kept], labels)
    importance = np.abs(shap.TreeExplainer(model).shap_values(values[:, kept])).mean(axis=(0, 2))
    return time.perf_counter() - started, kept[np.argsort(-importance)[:_FEATURES]].tolist()


def _own(files: Files) -> tuple[float, list[int]]:
    """With the survey, which makes the bins. The first of two tries may compile, as happens once after installing."""
    (population, settings), voted = _site(files), []

    def select() -> None:
        with local_federation(population, settings) as federation:
            voted[:] = select_features(RunState(federation, take_survey(federation, settings), settings))[0]

    return quickest(select, 2), list(map(population.columns.index, voted))
