"""The options that stand for settings. None means "not given", so that a config file's value holds."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from fedsharc.core.errors import InputError


def _option(panel: str, text: str, *flags: str, default: str = "", metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=text, show_default=default or False, metavar=metavar, rich_help_panel=panel)


Data = Annotated[
    list[Path] | None,
    typer.Argument(help="Tables, or folders or zip archives of them. With none, the traffic is synthetic."),
]
Test = Annotated[
    list[Path] | None, _option("Rows", "Test rows, scored as given. May be repeated.", default="20% of DATA")
]
Label = Annotated[str | None, _option("Rows", "The label column.", default="the layout's", metavar="COLUMN")]
Layout = Annotated[
    str | None, _option("Rows", "A TOML file that describes the table.", default="recognised", metavar="FILE")
]
ClassCap = Annotated[
    int | None, _option("Rows", "The most training rows of a class; 0 for all.", default="100000", metavar="ROWS")
]
Task = Annotated[str | None, _option("Rows", "binary, category or fine.", default="category", metavar="NAME")]
KeepArtefacts = Annotated[
    bool | None, _option("Rows", "Keep the columns that give the label away.", "--keep-artefacts")
]
Sites = Annotated[int | None, _option("Sites", "How many sites to simulate.", default="10")]
Partition = Annotated[
    str | None, _option("Sites", "iid, dirichlet, classes, quantity, files or column.", default="iid", metavar="NAME")
]
Alpha = Annotated[
    float | None, _option("Sites", "Dirichlet alpha: the smaller, the more skewed.", "--alpha", default="0.5")
]
Pooled = Annotated[
    bool | None, _option("Sites", "All rows at one site, and trees from the published libraries.", "--pooled")
]
Selector = Annotated[
    str | None,
    _option(
        "Method",
        "boruta-shap, shap-rfecv, shap, univariate, rfe, forest, forward, information-gain or none.",
        default="boruta-shap",
        metavar="NAME",
    ),
]
Keep = Annotated[list[str] | None, _option("Method", "Force this feature in. May be repeated.", metavar="COLUMN")]
Strike = Annotated[list[str] | None, _option("Method", "Force this feature out. May be repeated.", metavar="COLUMN")]
Features = Annotated[int | None, _option("Method", "The most features that the vote keeps.", default="30")]
TopK = Annotated[
    list[int] | None,
    _option("Method", "Retrain on this many features; 0 for no retraining. May be repeated.", default="20"),
]
Model = Annotated[
    str | None,
    _option(
        "Method",
        "network, boosting, forest, tree, hbb, residual; or an ablation: no-gate, no-gru, cnn, mlp.",
        default="network",
        metavar="NAME",
    ),
]
Strategy = Annotated[
    str | None,
    _option(
        "Method",
        "fedavg, fedprox, fedavgm, fedadam, fedyogi, scaffold, logit-adjustment, median, trimmed-mean, krum, "
        "or a .py file.",
        default="the recipe's",
        metavar="NAME",
    ),
]
Recipe = Annotated[str | None, _option("Method", "default or paper.", default="default", metavar="NAME")]
Size = Annotated[str | None, _option("Method", "compact or paper.", default="the recipe's", metavar="NAME")]
Rounds = Annotated[int | None, _option("Method", "Rounds of training.", default="the recipe's")]
Masking = Annotated[
    bool | None,
    _option("Privacy", "Show the coordinator totals only.", "--masking/--no-masking", default="on in a deployment"),
]
Epsilon = Annotated[
    float | None,
    _option("Privacy", "Differential privacy for rows: the whole run's budget at each site.", default="none"),
]
Engine = Annotated[str | None, _option("Machine", "local, ray, flwr or deployment.", default="local", metavar="NAME")]
Device = Annotated[str | None, _option("Machine", "auto, cpu, cuda or mps.", default="auto", metavar="NAME")]
Out = Annotated[Path | None, _option("Options", "A new run folder.", default="runs/DATE-TIME")]
Resume = Annotated[bool, _option("Options", "Continue the unfinished run in --out.", "--resume")]
Without = Annotated[list[str] | None, _option("Sites", "Leave this site out. May be repeated.", metavar="NAME")]
Deadline = Annotated[
    float | None, _option("Sites", "The longest wait for one exchange.", default="3600", metavar="SECONDS")
]
Seed = Annotated[int | None, _option("Options", "Seeds the split, the partition and training.", default="0")]
Config = Annotated[
    Path | None, _option("Options", "A TOML file of settings, such as a run's settings.toml. Options outrank it.")
]
Assignments = Annotated[
    list[str] | None, _option("Options", "Any other setting. May be repeated.", "--set", metavar="NAME=VALUE")
]

_NOT_SETTINGS = ("out", "resume", "folder", "config", "assignments", "file", "ray", "as_json", "save_layout")


def given_settings(context: typer.Context) -> dict[str, Any]:
    """The settings on the command line, DATA and --test included."""
    named = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    assigned = dict(map(_parse_assignment, named.get("assignments", ())))
    if reserved := assigned.keys() & {*_NOT_SETTINGS, "progress"}:
        raise InputError(f"--set {reserved.pop()}: no such setting. See --help for the option.")
    return assigned | {name: value for name, value in named.items() if name not in _NOT_SETTINGS}


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: has no value. Write it as NAME=VALUE.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # a bare word
    return name.strip().replace("-", "_"), value
