"""The federated tree models under skew, beside their pooled forms."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score

from benchmarks.measuring import print_table
from fedsharc.core.hardware import Hardware
from fedsharc.core.limits import MIN_ROWS
from fedsharc.models.export.graph import Scorer
from fedsharc.models.folder import to_onnx
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.training.forest import forest_shape
from fedsharc.shared.results import Summary
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.pooled.training import library_trainer
from fedsharc.simulations.population import populate

_SKEWED = {"partition": "dirichlet", "dirichlet_alpha": 0.1, "selector": "none", "top_k": 0}


def models(train: Path, test: Path, model: list[str] | None = None, seeds: int = 1) -> None:
    """Test macro-F1 on all features, with 10 sites at Dirichlet 0.1."""

    def measure(name: str) -> tuple[object, ...]:
        runs = [_SKEWED | {"data": str(train), "test": str(test), "model": name, "seed": seed} for seed in range(seeds)]
        federated, pooled = ([_run(run | {"pooled": pooled}) for run in runs] for pooled in (False, True))
        last = federated[-1][0]
        return (
            name,
            *(f"{np.mean([summary.scores.macro_f1 for summary, _ in kind]):.3f}" for kind in (federated, pooled)),
            f"{np.mean(list(map(plain_scikit_learn, runs))):.3f}" if name in ("tree", "forest") else "",
            last.exchanges,
            f"{last.bytes_per_site['sent'] / 1e6:.0f}",
            f"{min(agreement for _, agreement in federated + pooled):.2%}",
        )

    headings = "Model", "Federated", "--pooled", "scikit-learn on raw values", "Exchanges", "MB sent", "ONNX agrees"
    print_table(headings, map(measure, model or ("tree", "forest", "boosting", "hbb", "residual")))


def _run(changes: dict[str, Any]) -> tuple[Summary, float]:
    """A run without its folder, and the share of test rows on which its ONNX graph names the same class."""
    settings = resolve_settings(changes)
    population = populate(assign(settings), settings)
    with local_federation(population, settings) as federation:
        summary, bundle, _ = run_pipeline(
            federation, settings, population.origin, library_trainer(population, settings)
        )
    model, rows = bundle.model, np.vstack([split.test.values for split in population.sites.values()])
    values = np.ascontiguousarray(rows[:, list(map(population.columns.index, model.features))])
    exported, trained = Scorer(to_onnx(model))(values), model.probabilities(values, Hardware())
    return summary, (exported.argmax(axis=1) == trained.argmax(axis=1)).mean()


def plain_scikit_learn(changes: dict[str, Any]) -> float:
    """At the same size limits, with none of our bins."""
    settings = resolve_settings(changes | {"pooled": True})
    (rows,) = populate(assign(settings), settings).sites.values()
    shape = forest_shape(settings, rows.train.values.shape[1])
    forest = RandomForestClassifier(
        shape.trees,
        max_leaf_nodes=shape.leaves,
        min_samples_leaf=MIN_ROWS,
        max_features=shape.columns,
        bootstrap=shape.trees > 1,
        random_state=settings.seed,
    ).fit(rows.train.values, rows.train.labels)
    return f1_score(rows.test.labels, forest.predict(rows.test.values), average="macro")
