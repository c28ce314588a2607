"""`fedsharc simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

import fedsharc
from fedsharc.cli import options
from fedsharc.cli.console import exit_status, output, progress_bars

if TYPE_CHECKING:
    from fedsharc.simulations.simulation import Run


def simulate(
    context: typer.Context,
    data: options.Data = None,
    out: Annotated[Path | None, typer.Option(help="A new run folder.", show_default="runs/DATE-TIME")] = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    test: options.Test = None,
    label: options.Label = None,
    layout: options.Layout = None,
    class_cap: options.ClassCap = None,
    task: options.Task = None,
    keep_artefacts: options.KeepArtefacts = None,
    sites: options.Sites = None,
    partition: options.Partition = None,
    dirichlet_alpha: options.Alpha = None,
    features: options.Features = None,
    top_k: options.TopK = None,
    model: options.Model = None,
    strategy: options.Strategy = None,
    recipe: options.Recipe = None,
    size: options.Size = None,
    rounds: options.Rounds = None,
    engine: options.Engine = None,
    device: options.Device = None,
) -> None:
    """Train a detector across simulated sites, and write the model and a report."""
    with exit_status(), progress_bars() as progress:
        run = fedsharc.simulate(out=out, config=config, progress=progress, **options.given_settings(context))
    _print_closing_table(run)


def _print_closing_table(run: "Run") -> None:
    summary = run.summary
    rows = "synthetic test rows" if summary.data.origin.synthetic else "test rows"
    table = Table("", title=f"\nScores on {summary.scores.rows:,} {rows}", title_justify="left", box=None)
    for heading in ("Macro-F1", "Accuracy", "False alarms", "Validation F1"):
        table.add_column(heading, justify="right")
    for model in summary.models:
        false_alarms = model.scores.false_alarm_rate
        table.add_row(
            f"{len(model.features)} features{', delivered' * model.delivered}",
            f"{model.scores.macro_f1:.4f}",
            f"{model.scores.accuracy:.4f}",
            "-" if false_alarms is None else f"{false_alarms:.2%}",
            f"{model.validation_macro_f1:.4f}",
            style="bold" if model.delivered else "",
        )
    output.print(table)
    lines = [""]
    if worst := summary.worst_site:
        lines.append(f"Worst site: {worst.name}, macro-F1 {worst.macro_f1:.4f} over the classes it holds")
    lines += [f"Note: {notice}" for notice in summary.notices]
    lines.append(f"{summary.exchanges} exchanges in {summary.seconds['total']:.0f} s. Report: {run.report}")
    output.print("\n".join(lines), soft_wrap=True)
