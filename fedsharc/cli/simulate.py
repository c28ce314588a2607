"""`fedsharc simulate`."""

import typer

import fedsharc
from fedsharc.cli import options
from fedsharc.cli.console import exit_status, progress_bars
from fedsharc.cli.score_table import print_closing_table


def simulate(
    context: typer.Context,
    data: options.Data = None,
    out: options.Out = None,
    resume: options.Resume = False,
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
    pooled: options.Pooled = None,
    selector: options.Selector = None,
    keep: options.Keep = None,
    strike: options.Strike = None,
    features: options.Features = None,
    top_k: options.TopK = None,
    model: options.Model = None,
    strategy: options.Strategy = None,
    recipe: options.Recipe = None,
    size: options.Size = None,
    rounds: options.Rounds = None,
    masking: options.Masking = None,
    epsilon: options.Epsilon = None,
    engine: options.Engine = None,
    device: options.Device = None,
) -> None:
    """Train a detector across simulated sites, and write the model and a report."""
    with exit_status(), progress_bars() as progress:
        run = fedsharc.simulate(
            out=out, config=config, resume=resume, progress=progress, **options.given_settings(context)
        )
    print_closing_table(run.summary, run.report)
