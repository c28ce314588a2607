"""Test macro-F1 under each skew, beside pooled LightGBM on the same rows."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from torch import nn

import fedsharc
from fedsharc.evaluation.metrics import macro_f1
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.results import Summary
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.trials import lightgbm_confusion


def _mlp(features: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, classes))


_EXAMPLES = Path(__file__).parents[1] / "examples"
_SKEWED = {"partition": "dirichlet", "dirichlet_alpha": 0.1}
_CASES: dict[str, dict[str, Any]] = {
    "network": _SKEWED,
    "network-iid": {},
    "network-one-class": {"partition": "classes", "classes_per_site": 1},
    "network-100-sites": _SKEWED | {"sites": 100, "smallest_site": 1},
    "boosting": _SKEWED | {"model": "boosting"},
    "fedavg": _SKEWED | {"strategy": "fedavg"},
    "own-mlp": _SKEWED | {"model": fedsharc.TorchModel(_mlp)},
    "own-mlp-pooled": {"model": fedsharc.TorchModel(_mlp), "pooled": True},
    "own-transformer": _SKEWED | {"model": _EXAMPLES / "transformer.py"},
    "own-cnn": _SKEWED | {"model": _EXAMPLES / "fedbn.py"},
    "warm-start": _SKEWED | {"rounds": 0, "refit_steps": 0, "shift_logits": False},
    "fedavg-warm-start": _SKEWED | {"strategy": "fedavg", "warm_start_steps": 500},
    "paper": _SKEWED | {"recipe": "paper"},
    "artefacts": _SKEWED | {"model": "boosting", "keep_artefacts": True},
}


def accuracy(
    train: Path,
    test: Path,
    case: Annotated[list[str] | None, typer.Option(help=f"lightgbm, {', '.join(_CASES)}. Default: all.")] = None,
    seeds: int = 3,
) -> None:
    """The delivered model's scores, with 10 sites at Dirichlet 0.1 unless a case's name says otherwise."""
    print("| Case | Macro-F1 | Each seed | Lowest class F1 | Exchanges | MB sent + received | Seconds |")
    print("|---|---|---|---|---|---|---|")
    files = {"data": str(train), "test": str(test)}
    for name in case or ("lightgbm", *_CASES):
        if name == "lightgbm":
            pooled = [resolve_settings(files | {"seed": seed, "sites": 1}) for seed in range(seeds)]
            peers = [macro_f1(lightgbm_confusion(populate(assign(each), each), each.seed)) for each in pooled]
            print(f"| pooled LightGBM | {_scores(peers)} | | | | |", flush=True)
            continue
        runs = [_run(files | _CASES[name] | {"seed": seed}) for seed in range(seeds)]
        cells = (
            _scores([run.scores.macro_f1 for run in runs]),
            f"{min(found.f1 for run in runs for found in run.scores.per_class.values()):.2f}",
            str(max(run.exchanges for run in runs)),
            f"{max(sum(run.bytes_per_site.values()) for run in runs) / 1e6:.0f}",
            f"{np.mean([run.seconds['total'] for run in runs]):.0f}",
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _run(settings: dict[str, Any]) -> Summary:
    with TemporaryDirectory() as out:
        return fedsharc.simulate(out=out, figure_files=False, **settings).summary


def _scores(values: list[float]) -> str:
    return f"{np.mean(values):.3f} | {', '.join(f'{value:.3f}' for value in values)}"
