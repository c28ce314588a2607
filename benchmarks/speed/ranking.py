"""The SHAP ranking of a trained network, on the same rows of each class."""

import itertools
import logging
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import shap

from benchmarks.measuring import in_turns, isolated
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
_REFERENCE_PERMUTATIONS = 100


def _trained(files: Files, rows_of_a_class: int) -> tuple[Network, np.ndarray, np.ndarray, np.ndarray]:
    """A network, the rows to explain, real rows for a background, and the made-up ones of a run."""
    population, settings = dealt(files, sites=2, selector="none", rounds=6)
    with local_federation(population, settings) as federation:
        survey = take_survey(federation, settings)
        network = train_network(with_mixtures(RunState(federation, survey, settings, survey.features)), "train").model
    train, rng = pooled(population, "train"), np.random.default_rng(0)
    values = train.values[:, list(map(population.columns.index, network.features))]
    rows = np.vstack([rng.choice(values[train.labels == label], rows_of_a_class) for label in np.unique(train.labels)])
    return network, rows, rng.choice(values, BACKGROUND_ROWS), draw_background(survey.distribution, 0)


def compare_at_equal_error(files: Files) -> Iterator[Compared]:
    """Both have our background. The peer gets the fewest permutations with which it is as near to a far longer run."""
    network, rows, _, background = _trained(files, 2 * _ROWS_OF_A_CLASS)
    exact = _stock_permutation(network, rows, background, _REFERENCE_PERMUTATIONS)[1]

    def error(found: np.ndarray) -> float:
        return np.linalg.norm(found - exact) / np.linalg.norm(exact)

    own_error = error(_permutation(network, rows, background)[1])
    count = next(
        each
        for each in itertools.count(1)
        if error(_stock_permutation(network, rows, background, each)[1]) <= own_error
    )
    peer, own = in_turns((partial(_stock_permutation, permutations=count), _permutation), network, rows, background)
    quality = f"relative error {error(peer.output):.3f} with {count} permutations, {error(own.output):.3f}"
    yield Compared(f"SHAP values at equal error, {len(rows)} rows", peer, own, quality)


def compare(files: Files) -> Iterator[Compared]:
    network, rows, real, made_up = _trained(files, _ROWS_OF_A_CLASS)
    peer, own = isolated(_kernel, network, rows, real), isolated(_permutation, network, rows, made_up)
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


def _stock_permutation(
    network: Network, rows: np.ndarray, background: np.ndarray, permutations: int
) -> tuple[float, np.ndarray]:
    module, inputs = load_module(network, Hardware()), network.encoding.apply(rows)
    explainer = shap.PermutationExplainer(
        lambda blends: predict(module, blends.astype(np.float32)), network.encoding.apply(background), seed=permutations
    )
    explainer(inputs[:1], max_evals=(steps := 2 * rows.shape[1] + 1), silent=True)  # it compiles its loops
    started = time.perf_counter()
    found = explainer(inputs, max_evals=permutations * steps, batch_size=steps, silent=True).values
    return time.perf_counter() - started, found


def _permutation(network: Network, rows: np.ndarray, background: np.ndarray) -> tuple[float, np.ndarray]:
    network.shap_values(rows[:1], background, [0], Hardware())
    started = time.perf_counter()
    found = network.shap_values(rows, background, range(len(rows)), Hardware())
    return time.perf_counter() - started, found
