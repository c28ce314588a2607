"""The SHAP ranking of a trained network, on the same rows of each class."""

import logging
import time
from collections.abc import Iterator

import numpy as np
import shap

from benchmarks.measuring import isolated
from benchmarks.speed.rows import Compared, Files, dealt, pooled
from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import load_module, predict
from fedsharc.server.stages.explanation import draw_background
from fedsharc.server.stages.mixtures import with_mixtures
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import take_survey
from fedsharc.server.training.network import train_network
from fedsharc.simulations.engines.local_engine import local_federation

logging.getLogger("shap").setLevel(logging.ERROR)  # it warns that the paper's background is slow

BACKGROUND_ROWS = 500
_ROWS_OF_A_CLASS, _TOP = 2, 20


def compare(files: Files) -> Iterator[Compared]:
    population, settings = dealt(files, sites=2, selector="none", rounds=6)
    with local_federation(population, settings) as federation:
        survey = take_survey(federation, settings)
        network = train_network(with_mixtures(RunState(federation, survey, settings, survey.features)), "train").model
    train, rng = pooled(population, "train"), np.random.default_rng(0)
    values = train.values[:, list(map(population.columns.index, network.features))]
    rows = np.vstack([rng.choice(values[train.labels == label], _ROWS_OF_A_CLASS) for label in np.unique(train.labels)])
    peer = isolated(_kernel, network, rows, rng.choice(values, BACKGROUND_ROWS))
    own = isolated(_permutation, network, rows, draw_background(survey.distribution, 0))
    tops = [set(np.argsort(-np.abs(side.output).mean(axis=(0, 2)))[:_TOP]) for side in (peer, own)]
    quality = f"{len(tops[0] & tops[1])} of the top {_TOP} are the same, among {len(network.features)} features"
    yield Compared(f"SHAP ranking, {len(rows)} rows", peer, own, quality)


def _kernel(network: Network, rows: np.ndarray, background: np.ndarray) -> tuple[float, np.ndarray]:
    module, started = load_module(network, Hardware()), time.perf_counter()
    explainer = shap.KernelExplainer(
        lambda inputs: predict(module, inputs.astype(np.float32)), network.encoding.apply(background)
    )
    # By default it would give each row only ten features.
    found = explainer.shap_values(network.encoding.apply(rows), l1_reg=0, silent=True)
    return time.perf_counter() - started, found


def _permutation(network: Network, rows: np.ndarray, background: np.ndarray) -> tuple[float, np.ndarray]:
    load_module(network, Hardware())
    started = time.perf_counter()
    found = network.shap_values(rows, background, range(len(rows)), Hardware())
    return time.perf_counter() - started, found
