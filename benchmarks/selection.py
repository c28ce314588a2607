"""The sites' vote, beside a selection on the pooled rows and beside random features."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fedsharc
from fedsharc.shared.results import Summary


def selection(train: Path, test: Path, features: int = 10, seeds: int = 3) -> None:
    """Test macro-F1 of the same federated training on each set of features."""

    def run(**settings: Any) -> Summary:
        with TemporaryDirectory() as out:
            return fedsharc.simulate(train, test=test, out=out, features=features, top_k=0, **settings).summary

    scores: dict[str, list[float]] = {"vote": [], "pooled": [], "random": []}
    for seed in range(seeds):
        voted = run(seed=seed)
        pooled = run(seed=seed, sites=1, rounds=1).features.voted
        random = np.random.default_rng(seed).choice(voted.features.surveyed, features, replace=False).tolist()
        scores["vote"].append(voted.scores.macro_f1)
        scores["pooled"].append(run(seed=seed, fixed_features=pooled).scores.macro_f1)
        scores["random"].append(run(seed=seed, fixed_features=random).scores.macro_f1)
    print("| Features | Mean | Each seed |\n|---|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {np.mean(values):.3f} | {', '.join(f'{value:.3f}' for value in values)} |")
