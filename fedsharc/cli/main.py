"""The `fedsharc` command. Each subcommand imports its work when it runs, so that `--help` is quick."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fedsharc.cli import coordinator, site
from fedsharc.cli.console import output_errors
from fedsharc.cli.detect import detect
from fedsharc.cli.explain import explain
from fedsharc.cli.features import features
from fedsharc.cli.inspect import inspect
from fedsharc.cli.simulate import simulate
from fedsharc.cli.split import split
from fedsharc.cli.study import study
from fedsharc.core.version import __version__


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        with output_errors():
            return super().main(*arguments, **options)


# Locals in a traceback could show rows.
app = typer.Typer(cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (simulate, inspect, features, detect, explain, split, study):
    app.command()(command)
app.add_typer(coordinator.app, name="coordinator")
app.add_typer(site.app, name="site")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedsharc {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Sites that cannot share their traffic train one explainable intrusion detector together."""
