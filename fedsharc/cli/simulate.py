"""`fedsharc simulate`."""

import typer

import fedsharc
from fedsharc.cli import options
from fedsharc.cli.console import exit_status, progress_bars
from fedsharc.cli.score_table import print_closing_table
from fedsharc.core.garbage import collected_rarely


@options.with_settings(*options.PARTITION, *options.METHOD, "shared_columns", "pooled", "engine")
def simulate(
    context: typer.Context,
    data: options.Data = None,
    out: options.Out = None,
    resume: options.Resume = False,
    config: options.Config = None,
    assignments: options.Assignments = None,
    **_: object,
) -> None:
    """Train a detector across simulated sites, and write the model and a report."""
    # Here too, since the call below first imports most of the package.
    with exit_status(), progress_bars() as progress, collected_rarely():
        run = fedsharc.simulate(
            out=out, config=config, resume=resume, progress=progress, **options.given_settings(context)
        )
    print_closing_table(run.summary, run.report)
