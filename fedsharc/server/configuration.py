"""From what the user chose, on the command line or in a file, to the settings of a run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_COLUMNS, MIN_COHORT
from fedsharc.core.own_code import is_own
from fedsharc.core.records import listed
from fedsharc.core.toml_files import explaining_faults, read_toml
from fedsharc.models.spec import MODELS
from fedsharc.shared.recipes import PAPER, PAPER_SIZE, PARTS_OFF, PRIVATE
from fedsharc.shared.settings import FILE_SETTINGS, Settings, default_of, scopes, tagged
from fedsharc.strategies import STRATEGIES, strategy_defaults

PARAMS = "params."
_SEEDS = ("split_seed", "partition_seed", "training_seed")
# Those that follow from other choices, unless they are chosen themselves.
_IMPLIED = {*PAPER, *PAPER_SIZE, *PARTS_OFF, *PRIVATE, *_SEEDS, "masking", "sites", "features", *scopes("models")}


def resolve_settings(changes: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """The recipe's defaults, then the file `config`, then `changes`."""
    chosen = read_choices(config) | flat_params(changes)
    if params := {name.removeprefix(PARAMS): chosen.pop(name) for name in list(chosen) if name.startswith(PARAMS)}:
        chosen["params"] = params
    if chosen.get("pooled") is True:
        # So that one setting turns any run into its control.
        chosen = {name: value for name, value in chosen.items() if name not in tagged("federated")}
    sources = dict.fromkeys(chosen, config or "") | dict.fromkeys(("", *changes), "")
    with explaining_faults(Settings, lambda key: "" if key.startswith("params") else sources.get(key), "setting"):
        settings = Settings(**_implied_by(chosen) | chosen | {"implied": sorted(_IMPLIED - chosen.keys())})
    if settings.strategy not in STRATEGIES.names and not is_own(settings.strategy):
        names = ", ".join(STRATEGIES.names)
        raise InputError(f"strategy: should be one of {names}, or a .py file, not {settings.strategy!r}.")
    return settings


def flat_params(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With `params.NAME` for each entry of `params`, so that one can be changed alone."""
    flat = dict(settings)
    if isinstance(flat.get("params"), Mapping):
        flat |= {f"{PARAMS}{name}": value for name, value in flat.pop("params").items()}
    return flat


def read_choices(config: str | Path | None) -> dict[str, Any]:
    return chosen_in(Path(config), read_toml(Path(config))) if config else {}


def chosen_in(file: Path, written: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings, less the implied ones that are unedited, and with paths taken as relative to the file."""
    implied = {name: default_of(name) for name in _IMPLIED} | _implied_by(written)
    unchosen = [
        name for name in listed(written.get("implied", ())) if name in implied and written.get(name) == implied[name]
    ]
    chosen = {name: value for name, value in flat_params(written).items() if name not in (*unchosen, "implied")}
    for name in chosen.keys() & {"data", "test"}:
        chosen[name] = [str(file.parent / str(path)) for path in listed(chosen[name])]
    for name, suffix in FILE_SETTINGS.items():
        if chosen.get(name) and str(chosen[name]).lower().endswith(suffix):
            chosen[name] = str(file.parent / str(chosen[name]))
    return chosen


def _implied_by(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The departures from the defaults that these choices bring. A choice itself always outranks them."""
    implied = dict.fromkeys(_SEEDS, chosen.get("seed", 0))
    if chosen.get("recipe") == "paper":
        implied |= PAPER
    in_effect = implied | dict(chosen)
    of_strategy = dict(strategy_defaults(str(in_effect.get("strategy", "default"))))
    for name in PARTS_OFF.keys() - {"server_momentum"} if in_effect.get("with_recipe") else ():
        of_strategy.pop(name, None)
    implied |= of_strategy
    if is_own(in_effect.get("selector")):
        implied["features"] = MAX_COLUMNS  # it has a count of its own
    if in_effect.get("size") == "paper":
        implied |= PAPER_SIZE
    if in_effect.get("encoding") == "standard":
        implied |= {"tables": False}
    spec = MODELS[in_effect["model"] if in_effect.get("model") in MODELS.names else "network"]
    implied |= spec.defaults
    if spec.kind != "network" and in_effect.get("smote"):
        implied["balance"] = 0.0  # the papers take SMOTE or class weights
    if in_effect.get("pooled"):
        implied |= {"sites": 1, "stand_in_vote": False} | ({"rehearsal": False} if spec.kind == "network" else {})
    if in_effect.get("epsilon", math.inf) != math.inf:
        implied |= PRIVATE
    if in_effect.get("engine") == "deployment":
        implied["masking"] = in_effect.get("sites") not in range(MIN_COHORT)
    return implied
