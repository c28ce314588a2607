"""The options that several commands share. Those that stand for settings are made from the settings' declarations."""

import inspect
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import typer

from fedsharc.core.errors import InputError
from fedsharc.core.records import listed
from fedsharc.models.spec import MODELS
from fedsharc.selection.selector import SELECTORS
from fedsharc.shared.settings import Settings, default_of, scopes
from fedsharc.strategies import STRATEGIES

Command = TypeVar("Command", bound=Callable[..., None])

Data = Annotated[list[Path] | None, typer.Argument(help=Settings.model_fields["data"].description)]
Out = Annotated[Path | None, typer.Option(help="A new run folder.", show_default="runs/DATE-TIME")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the unfinished run in --out.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings, as a run saves. Options outrank it.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", help="Any other setting. May be repeated.", metavar="NAME=VALUE")
]
Benign = Annotated[
    Path | None,
    typer.Option(help="Ordinary traffic of your own, to learn what is usual from.", rich_help_panel="Alerts"),
]
HomeNets = Annotated[
    list[str] | None,
    typer.Option(
        help="A network of local devices. May be repeated.",
        metavar="CIDR",
        show_default="private and on-link addresses",
    ),
]

Metrics = Annotated[
    str,
    typer.Option(
        help="Serve Prometheus metrics there. A port alone is on loopback.", metavar="[HOST:]PORT", show_default="off"
    ),
]

READING = ("label", "layout", "labels", "rows", "home_net", "task", "keep_artefacts")
PARTITION = ("seed", "test", *READING, "sites", "partition", "dirichlet_alpha", "site_column")
METHOD = (
    *(
        "class_cap",
        "selector",
        "keep",
        "strike",
        "features",
        "top_k",
        "model",
        "from_run",
        "strategy",
        "personalise",
        "recipe",
        "size",
    ),
    *("rounds", "masking", "epsilon", "noise", "device"),
)
_FLAGS = {"from_run": "--from", "dirichlet_alpha": "--alpha", "masking": "--masking/--no-masking"}
_PARTS = {"selector": (*SELECTORS.names, "none"), "model": MODELS.names, "strategy": STRATEGIES.names}
_NOT_SETTINGS = ("out", "resume", "folder", "config", "assignments", "file", "ray", "as_json", "save_layout")


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Gives a command an option for each of these settings, in place of its `**_`. `given_settings` collects them."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        cast(Any, command).__signature__ = signature.replace(parameters=[*own, *map(_option, names)])
        return command

    return decorate


def choices_of(name: str) -> Sequence[str]:
    annotation = Settings.model_fields[name].annotation
    return get_args(annotation) if get_origin(annotation) is Literal else _PARTS.get(name, ())


def _option(name: str) -> inspect.Parameter:
    """Its default is None, for "not given", so that a config file's value holds."""
    field, default, choices = Settings.model_fields[name], default_of(name), choices_of(name)
    kind: Any = {"test": list[Path], "top_k": list[int]}.get(name, list[str] if default == () else type(default))
    text = f"{field.description}{' May be repeated.' * isinstance(default, tuple)}"
    option = typer.Option(
        _FLAGS.get(name, f"--{name.replace('_', '-')}"),
        help=text + f" One of {', '.join(choices)}." * bool(choices),
        show_default=(kind is not bool and ", ".join(map(str, listed(default)))) or False,
        metavar="RUN" if name == "from_run" else "NAME" if kind in (str, list[str]) else None,
        rich_help_panel=scopes("group")[name][0],
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def given_settings(context: typer.Context) -> dict[str, Any]:
    """The settings on the command line, DATA and --test included."""
    named = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    assigned = dict(map(_parse_assignment, named.get("assignments", ())))
    if reserved := assigned.keys() & {*_NOT_SETTINGS, "progress", "on_round", "plan"}:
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
    name = name.strip()
    return name if name.startswith("params.") else name.replace("-", "_"), value
