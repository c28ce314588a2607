import typer

from benchmarks.selection import selection
from benchmarks.training import training

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for benchmark in (training, selection):
    app.command()(benchmark)
app(prog_name="python -m benchmarks")
