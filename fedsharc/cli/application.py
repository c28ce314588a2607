"""What the `fedsharc` and `fedsharc-sensor` commands have in common."""

import atexit
import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fedsharc.cli.console import output_errors
from fedsharc.core.version import __version__


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        with output_errors():
            return super().main(*arguments, **options)


def application(name: str, purpose: str) -> typer.Typer:
    atexit.register(gc.freeze)  # else Python searches all that was imported for cycles, for up to two seconds
    # Locals in a traceback could show rows.
    app = typer.Typer(cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    def show_version(asked: bool) -> None:
        if asked:
            typer.echo(f"{name} {__version__}")
            raise typer.Exit

    @app.callback(help=purpose)
    def main(
        version: Annotated[
            bool, typer.Option("--version", callback=show_version, is_eager=True, help="Show the version.")
        ] = False,
    ) -> None:
        pass

    return app
