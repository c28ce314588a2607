"""Stages 3 and 5 of a pooled run. The other stages, the model folder and the report are those of any run."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from fedsharc.client.handlers.trees import binned
from fedsharc.client.site import Site
from fedsharc.core.errors import InputError
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.trees.binned_rows import BinnedRows
from fedsharc.models.trees.boosting import Start
from fedsharc.models.trees.forest import Forest
from fedsharc.models.trees.linear import Linear
from fedsharc.models.trees.link import Link
from fedsharc.models.trees.loops import add_leaf_values
from fedsharc.models.trees.nodes import UNIT, Trees
from fedsharc.server.stages.state import RunState, Train, Trained
from fedsharc.server.training.boosting import boosted, link_of
from fedsharc.server.training.forest import tree_inputs
from fedsharc.server.training.trainer import adjust_logits, round_scores
from fedsharc.shared.results import RoundScores
from fedsharc.shared.settings import Settings
from fedsharc.simulations.pooled.libraries import PooledFit, fit_lightgbm, fit_xgboost, random_forest, sgd_classifier
from fedsharc.simulations.population import Population

Booster = Callable[[PooledFit, Link, np.ndarray, int], list[Trees]]

# For each `start` of a boosted model: the library that fits it, and those that take turns on it.
_BOOSTED: dict[str, tuple[Callable[[PooledFit], Forest | Linear | None], tuple[Booster, ...]]] = {
    "": (lambda _: None, (fit_xgboost,)),
    "forest": (partial(random_forest, with_bagged_trees=True), (fit_lightgbm,)),
    "linear": (sgd_classifier, (fit_xgboost, fit_lightgbm)),
}


def _boosted(settings: Settings) -> Any:
    return _BOOSTED[settings.spec.variant.get("start", "")]


def check_libraries(settings: Settings) -> None:
    if (
        settings.pooled
        and settings.spec.kind == "boosting"
        and fit_xgboost in _boosted(settings)[1]
        and not find_spec("xgboost")
    ):
        raise InputError(
            f"pooled: the {settings.model} model takes XGBoost. Install it: pip install 'fedsharc[xgboost]'"
        )


def library_trainer(population: Population, settings: Settings) -> Train | None:
    """None unless the run is pooled and has trees. Any other model's own trainer serves at one site too."""
    if not settings.pooled or settings.spec.kind not in ("forest", "boosting"):
        return None
    check_libraries(settings)
    return partial(_train, population.open_sites(settings)[0])


def _train(site: Site, state: RunState, stage: str) -> Trained:
    federation, survey, settings, features = state.federation, state.survey, state.settings, state.features
    binning, weights, class_totals = tree_inputs(survey, settings, features)
    task = PooledFit(binned(site, binning, "train"), binning, weights, settings)
    with federation.stage(stage, 0):
        if settings.spec.kind == "forest":
            return Trained(adjust_logits(state, random_forest(task)), [], 0)
        first, boosters = _boosted(settings)
        start = Start.of(first(task), class_totals / class_totals.sum(), link_of(survey, settings))
        parts, kept = (task.rows, binned(site, binning, "monitored")), list[Trees]()
        for boost in boosters:
            scores = start.scores(task.rows.codes)
            _add(scores, task.rows, kept)
            trees = boost(task, start.link, scores, -(-settings.rounds // len(boosters)))
            kept += [Trees.join(trees[at : at + len(weights)]) for at in range(0, len(trees), len(weights))]
            history = _replay(start, kept, parts, weights)
            if settings.patience:
                kept = kept[: min(history[1:], key=lambda scores: scores.validation_loss or 0).round]
        return Trained(adjust_logits(state, boosted(binning, start, kept)), history, len(kept))


def _replay(
    start: Start, rounds: Sequence[Trees], parts: Sequence[BinnedRows], weights: np.ndarray
) -> list[RoundScores]:
    """The scores on the training and validation rows before each round, and after the last."""
    scores, history, validation = [start.scores(rows.codes) for rows in parts], [], parts[1]
    for index in range(len(rounds) + 1):
        losses = [
            start.link.statistics(own, rows.labels, weights)[1] / UNIT for own, rows in zip(scores, parts, strict=True)
        ]
        predicted, known = start.link.logits(scores[1]).argmax(axis=1), validation.labels >= 0
        confusion = count_confusion(validation.labels[known], predicted[known], len(weights))
        history.append(round_scores(index, losses[0] / len(scores[0]), losses[1], confusion))
        for own, rows in zip(scores, parts, strict=True):
            _add(own, rows, rounds[index : index + 1])
    return history


def _add(scores: np.ndarray, rows: BinnedRows, rounds: Sequence[Trees]) -> None:
    for trees in rounds:
        add_leaf_values(scores, rows.codes, trees.roots, trees.splits, trees.value)
