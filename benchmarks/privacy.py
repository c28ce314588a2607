"""What differential privacy costs in accuracy."""

import math
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from fedsharc.evaluation.metrics import macro_f1
from fedsharc.reports.study_outcomes import Outcome
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import read_summary
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.trials import OUTCOME, run_trial


def privacy(
    train: Path,
    test: Path,
    epsilon: Annotated[list[float] | None, typer.Option(help="Default: 1, 3, 8 and inf, for none.")] = None,
    seeds: int = 3,
) -> None:
    """The runs of studies/privacy.toml without its controls: 10 sites at Dirichlet 0.5."""
    print("| Epsilon | Seed | Spent | Macro-F1 | As reported | Classes | Membership AUC | Exchanges |")
    print("|---|---|---|---|---|---|---|---|")
    for budget, seed in product(epsilon or (1, 3, 8, math.inf), range(seeds)):
        changes = {"data": str(train), "test": str(test), "partition": "dirichlet", "epsilon": budget, "seed": seed}
        settings = resolve_settings(changes)
        with TemporaryDirectory() as name:
            run_trial(
                Trial("federated", "", "", {}, settings, changes, {}),
                populate(assign(settings), settings),
                out := Path(name),
                None,
            )
            (tested,), summary = Outcome.model_validate_json((out / OUTCOME).read_bytes()).tested, read_summary(out)
        spent, classes = summary.privacy.epsilon or math.inf, sum(map(bool, summary.data.rows["train"].values()))
        scores = f"{macro_f1(np.array(tested.confusion)):.3f} | {summary.scores.macro_f1:.3f} | {classes}"
        print(
            f"| {budget:g} | {seed} | {spent:.3f} | {scores} | {tested.membership_auc:.3f} | {summary.exchanges} |",
            flush=True,
        )
