import typer

from benchmarks.accuracy import accuracy
from benchmarks.captures import captures
from benchmarks.detection import detection
from benchmarks.exchanges import exchanges
from benchmarks.memorisation import memorisation
from benchmarks.models import models
from benchmarks.privacy import privacy
from benchmarks.private_step import private_step
from benchmarks.reading import reading
from benchmarks.selection import selection
from benchmarks.training import training

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for benchmark in (
    accuracy,
    models,
    selection,
    memorisation,
    training,
    reading,
    detection,
    captures,
    exchanges,
    privacy,
    private_step,
):
    app.command()(benchmark)
app(prog_name="python -m benchmarks")
