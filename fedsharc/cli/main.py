"""The `fedsharc` command. Each subcommand imports its work when it runs, so that `--help` is quick."""

from fedsharc.cli import coordinator, site
from fedsharc.cli.application import application
from fedsharc.cli.detect import detect
from fedsharc.cli.explain import explain
from fedsharc.cli.features import features
from fedsharc.cli.inspect import inspect
from fedsharc.cli.simulate import simulate
from fedsharc.cli.split import split
from fedsharc.cli.study import study

app = application(
    "fedsharc", "Sites that cannot share their traffic train one explainable intrusion detector together."
)
for command in (simulate, inspect, features, detect, explain, split, study):
    app.command()(command)
app.add_typer(coordinator.app, name="coordinator")
app.add_typer(site.app, name="site")
