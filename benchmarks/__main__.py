import typer

from benchmarks.accuracy import accuracy
from benchmarks.exchanges import exchanges
from benchmarks.memorisation import memorisation
from benchmarks.privacy import privacy
from benchmarks.private_step import private_step
from benchmarks.reading import reading
from benchmarks.selection import selection
from benchmarks.training import training

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for benchmark in (accuracy, selection, memorisation, training, reading, exchanges, privacy, private_step):
    app.command()(benchmark)
app(prog_name="python -m benchmarks")
