"""What differential privacy costs in accuracy and time."""

import math
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from fedsharc.evaluation.metrics import macro_f1
from fedsharc.reports.study_outcomes import Outcome
from fedsharc.server import app
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.federation.federation import Federation
from fedsharc.server.run_folder import read_summary
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.trials import OUTCOME, run_trial


def privacy(
    train: Path,
    test: Path,
    epsilon: Annotated[list[float] | None, typer.Option(help="Default: 3. inf is a run without privacy.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Default: boosting and network.")] = None,
    noise: Annotated[list[str] | None, typer.Option(help="Default: shared and own.")] = None,
    sites: int = 10,
    seeds: int = 3,
    masks: Annotated[bool, typer.Option(help="Without them, a shared noise gives the same totals sooner.")] = True,
) -> None:
    """Dirichlet 0.5, scored exactly on the test rows. The figures are means over the seeds."""
    print("| Model | Epsilon | Noise | Macro-F1 | Each seed | As reported | Classes | Membership AUC | Exchanges | s |")
    print("|---" * 10 + "|")
    base = {"data": str(train), "test": str(test), "partition": "dirichlet", "sites": sites, "figure_files": False}
    if not masks:
        vars(app)["Federation"] = lambda *arguments: Federation(*arguments[:-1], masking=False)
    for kind, budget in product(model or ("boosting", "network"), epsilon or [3]):
        for added in (noise or ("shared", "own")) if budget < math.inf else ["own"]:
            changes = base | {"model": kind, "epsilon": budget, "noise": added}
            runs = np.array([_figures(changes | {"seed": seed}) for seed in range(seeds)])
            exact, reported, classes, auc, exchanges, seconds = runs.mean(axis=0)
            print(
                f"| {kind} | {budget:g} | {added if budget < math.inf else 'none'} | {exact:.3f} | "
                f"{', '.join(f'{score:.3f}' for score in runs[:, 0])} | {reported:.3f} | {classes:.1f} | {auc:.3f} | "
                f"{exchanges:.0f} | {seconds:.0f} |",
                flush=True,
            )


def _figures(changes: dict[str, object]) -> list[float]:
    settings = resolve_settings(changes)
    trial, population = Trial("federated", "", "", {}, settings, changes, {}), populate(assign(settings), settings)
    with TemporaryDirectory() as name:
        run_trial(trial, population, out := Path(name), None)
        outcome, summary = Outcome.model_validate_json((out / OUTCOME).read_bytes()), read_summary(out)
    (tested,), classes = outcome.tested, sum(map(bool, summary.data.rows["train"].values()))
    scores = [macro_f1(np.array(tested.confusion)), summary.scores.macro_f1]
    return [*scores, classes, tested.membership_auc or math.nan, summary.exchanges, outcome.seconds]
