"""The sites' vote under each skew, beside a selection on the pooled rows and beside random features."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.stages.mixtures import with_mixtures
from fedsharc.server.stages.selection import select_features
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import take_survey
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import populate

_ONE_CLASS = {"partition": "classes", "classes_per_site": 1}
_VOTES: dict[str, dict[str, Any]] = {
    "pooled": {"sites": 1},
    "vote, IID": {},
    "vote, 2 classes per site": {"partition": "classes", "classes_per_site": 2},
    "vote, 1 class per site": _ONE_CLASS,
    "the same without synthetic samples": _ONE_CLASS | {"stand_in_vote": False},
}


def selection(train: Path, test: Path, features: int = 10, seeds: int = 3, model: str = "network") -> None:
    """Test macro-F1 of one model, trained on the pooled rows, on each set of features."""
    scores = defaultdict(list)
    for seed in range(seeds):
        rows = {"data": str(train), "test": str(test), "seed": seed, "features": features}
        chosen = {}
        for name, skew in _VOTES.items():
            chosen[name], surveyed = _vote(rows | skew)
        chosen["random"] = tuple(np.random.default_rng(seed).choice(surveyed, features, replace=False).tolist())
        for name, fixed in chosen.items():
            settings = resolve_settings(
                rows | {"model": model, "sites": 1, "features": 30, "fixed_features": fixed, "top_k": 0}
            )
            population = populate(assign(settings), settings)
            with local_federation(population, settings) as federation:
                scores[name].append(run_pipeline(federation, settings, population.origin)[0].scores.macro_f1)
    print("| Features | Macro-F1 | Each seed |\n|---|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {np.mean(values):.3f} | {', '.join(f'{value:.3f}' for value in values)} |")


def _vote(changes: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The elected features, and those that stood."""
    settings = resolve_settings(changes)
    with local_federation(populate(assign(settings), settings), settings) as federation:
        survey = take_survey(federation, settings)
        return select_features(with_mixtures(RunState(federation, survey, settings)))[0], survey.features
