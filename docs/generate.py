"""Writes the reference pages that follow from the code. `make docs` runs it, and a test holds the pages to it."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from typer.utils import get_params_from_function

import fedsharc
from fedsharc.cli.main import app
from fedsharc.cli.options import choices_of
from fedsharc.detection.detector import Detector
from fedsharc.models.spec import MODELS
from fedsharc.shared.recipes import PAPER, PAPER_SIZE, PARTS_OFF, PRIVATE, PRIVATE_TREES, UPDATE
from fedsharc.shared.settings import Settings, default_of, foreign_to, scopes, tagged
from fedsharc.strategies import STRATEGIES, strategy_defaults

_COMMANDS = """\
Options that name a [setting](settings.md) outrank `--config`. Progress goes to standard error. The exit status is 0
when done, 1 if the run failed, 2 if the input or the settings are wrong, and 130 after Ctrl-C."""
_SETTINGS = """\
Each setting has one name: in a TOML file (`--config`), after `--set`, and as a keyword of `fedsharc.simulate`. The
common ones also have an [option](commands.md), such as `--top-k` for `top_k`.

```sh
fedsharc simulate rows/ --sites 20 --set learning_rate=0.001 --set smote=true
fedsharc simulate --config run/settings.toml --seed 1      # the same run with another seed
```

Options outrank the file, and the file outranks the defaults. Paths in a file are relative to that file. A setting that
would do nothing for the chosen model or partition is refused: the column *Where* names those for which it counts.

Some choices bring other defaults, which the tables list. Any `--strategy` also turns the parts of the
[default recipe](../explanation/non-iid.md) off, and `seed` is the default of the other seeds. A saved `settings.toml`
lists under `implied` the settings that nobody chose: unless you edit them, they follow a new recipe, model or seed.

Only the settings under [Deployment](#deployment) may change when a run is resumed."""
_PYTHON = """\
Everything here but `Detector` is an attribute of `fedsharc`. In the examples, `frame` holds labelled rows."""
_EXPLAINED = {
    "Rows": "[tables and the split](data.md), and [layouts](layouts.md)",
    "Sites": "[partitions](data.md#partitions), [pooled runs](models.md#pooled-runs) and [attackers](strategies.md)",
    "Features": "[selectors](selectors.md)",
    "Training": "[models](models.md)",
    "Network": "[the network's layers](../explanation/method.md#train)",
    "Default recipe": "[non-IID training](../explanation/non-iid.md)",
    "Strategies": "[strategies](strategies.md)",
    "Personalisation": "[how to personalise](../how-to/personalise.md)",
    "Trees": "[trees from sums](models.md#trees-from-sums)",
    "Privacy": "[privacy](../explanation/privacy.md)",
    "Machine": "[engines and devices](engines.md)",
    "Deployment": "[how to recover from faults](../how-to/recover.md)",
}
_LIMITS = {"simulation": "simulations only", "federated": "ignored by `--pooled`", "exact": "fixed by `--epsilon`"}
_LIMITS["built-in"] = "not for your own layers"
_SIGNS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "under"}


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent / "reference"
    parts = {
        "commands": ["# Commands", _COMMANDS, *_commands(typer.main.get_command(app), "fedsharc")],
        "settings": ["# Settings", _SETTINGS, *_settings()],
        "python": ["# Python", _PYTHON, *_python()],
    }
    note = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"
    return {folder / f"{name}.md": "\n\n".join([*own, note]) + "\n" for name, own in parts.items()}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _commands(command: Any, name: str) -> Iterator[str]:
    for own_name, own in getattr(command, "commands", {}).items():
        yield from _commands(own, f"{name} {own_name}")
    if not hasattr(command, "commands"):
        declared = get_params_from_function(inspect.unwrap(command.callback))
        yield f"## {name}\n\n{command.help}"
        yield _table(
            ("Argument or option", "Default", "Meaning"), (_parameter(each, declared) for each in command.params)
        )


def _parameter(each: Any, declared: dict[str, Any]) -> tuple[str, str, str]:
    flags = ", ".join(f"`{flag}`" for flag in each.opts + each.secondary_opts)
    shown = each.show_default if isinstance(each.show_default, str) else each.default or ""
    name = flags if each.param_type_name == "option" else (each.metavar or each.name).upper()
    return name, "required" if each.required else str(shown), getattr(declared[each.name].default, "help", "")


def _settings() -> Iterator[str]:
    for group in dict.fromkeys(own[0] for name, own in scopes("group").items() if name != "implied"):
        yield f"## {group}" + f"\n\nSee {_EXPLAINED.get(group)}." * (group in _EXPLAINED)
        rows = ((f"`{name}`", _defaults(name), _meaning(name), _applies(name)) for name in tagged(group, "group"))
        yield _table(("Setting", "Default", "Meaning", "Where"), rows)


def _defaults(name: str) -> str:
    brought = {"`--recipe paper`": PAPER | PAPER_SIZE, "`--epsilon`": {} if name in tagged("exact") else PRIVATE}
    brought["`boosting` with `--epsilon`"] = PRIVATE_TREES
    brought |= {f"`{model}`": MODELS[model].defaults for model in MODELS.names if name not in foreign_to(MODELS[model])}
    brought |= {f"`{each}`": dict(strategy_defaults(each).items() - PARTS_OFF.items()) for each in STRATEGIES.names}
    brought |= {"a network with `--from`": UPDATE["network"], "`boosting` with `--from`": UPDATE["boosting"]}
    others: dict[str, list[str]] = {}
    for choice, defaults in brought.items():
        if defaults.get(name, default_of(name)) != default_of(name):
            others.setdefault(_shown(defaults[name]), []).append(choice)
    return "; ".join([_shown(default_of(name)), *(f"{value} for {', '.join(own)}" for value, own in others.items())])


def _shown(value: Any) -> str:
    if isinstance(value, str | tuple | dict):
        return ", ".join(f"`{each}`" for each in ([value] if isinstance(value, str) else value) if each) or "none"
    return json.dumps(value) if isinstance(value, bool) else f"{value:g}"


def _meaning(name: str) -> str:
    field, choices = Settings.model_fields[name], ", ".join(f"`{each}`" for each in choices_of(name))
    limits = [
        f"{word} {getattr(each, sign)}"
        for each in field.metadata
        for sign, word in _SIGNS.items()
        if hasattr(each, sign)
    ]
    return f"{field.description}" + f" One of {choices}." * bool(choices) + f" ({', '.join(limits)})" * bool(limits)


def _applies(name: str) -> str:
    models = [model for model in MODELS.names if name not in foreign_to(MODELS[model])] * (name in scopes("models"))
    named = dict.fromkeys("networks" if MODELS[model].kind == "network" else f"`{model}`" for model in models)
    only = ", ".join(
        [
            *sorted(named, key=lambda each: each != "networks"),
            *(f"`{partition}`" for partition in scopes("partitions").get(name, ())),
        ]
    )
    return "; ".join(filter(None, [only, *(text for tag, text in _LIMITS.items() if name in tagged(tag))]))


def public_objects() -> dict[str, Any]:
    """In an order in which their examples run."""
    names = (
        "simulate Run load_run study Study load_model Detector FederatedClassifier TorchModel Strategy Round LocalRound"
    )
    found = {}
    for name in dict.fromkeys([*names.split(), *sorted(set(fedsharc.__all__) - {"__version__", "testing"})]):
        found[name] = Detector if name == "Detector" else getattr(fedsharc, name)
        for member, each in vars(found[name]).items() if inspect.isclass(found[name]) else ():
            if (
                member[0] != "_"
                and ">>>" in (each.__doc__ or "")
                and (inspect.isfunction(each) or isinstance(each, property))
            ):
                found[f"{name}.{member}"] = each
    return found | {"testing.check_model": fedsharc.testing.check_model}


def _python() -> Iterator[str]:
    for name, found in public_objects().items():
        yield f"{'###' if '.' in name and name[0].isupper() else '##'} {name}"
        if inspect.isfunction(found):
            parameters = (each.replace(annotation=each.empty) for each in inspect.signature(found).parameters.values())
            yield f"`{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}`"
        yield (
            re.sub(r"(?s)>>> (.*)", r"```python\n\1\n```", inspect.getdoc(found) or "")
            .replace(">>> ", "")
            .replace("\n... ", "\n")
        )


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
