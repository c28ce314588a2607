import sys
from importlib import import_module

import typer

_BENCHMARKS = ("accuracy", "models", "selection", "membership", "subtraction", "privacy", "audit", "private_step")
_BENCHMARKS += ("scale", "reading", "exchanges", "detection", "captures", "updates", "site_memory", "commands")

if __name__ == "__main__":
    from benchmarks.networks.load import load
    from benchmarks.networks.table import networks
    from benchmarks.slow_line.table import slow_line
    from benchmarks.speed.table import speed

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help="With no command, speed.")
    for command in (speed, networks, load, slow_line):
        app.command()(command)
    for name in _BENCHMARKS:
        app.command()(getattr(import_module(f"benchmarks.{name}"), name))
    app(sys.argv[1:] or ["speed"], prog_name="python -m benchmarks")
