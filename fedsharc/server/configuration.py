"""From what the user chose, on the command line or in a file, to the settings of a run."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_COLUMNS, MIN_COHORT
from fedsharc.core.own_code import is_own
from fedsharc.core.records import listed
from fedsharc.core.toml_files import explaining_faults, read_toml
from fedsharc.models.spec import MODELS
from fedsharc.shared.recipes import PAPER, PAPER_SIZE, PARTS_OFF, PRIVATE, PRIVATE_TREES, UPDATE, WITHOUT_TEACHER
from fedsharc.shared.settings import FILE_SETTINGS, Settings, default_of, scopes, tagged
from fedsharc.strategies import STRATEGIES, strategy_defaults

SETTINGS, PARAMS = "settings.toml", "params."
# An update keeps the model's shape, and the split, so that no row that it once trained on becomes a test row.
_INHERITED = ("model", "task", "keep_artefacts", "split_seed", "encoding", "hierarchy", *tagged("built-in"))
_SEEDS = ("split_seed", "partition_seed", "training_seed")
# Those that follow from other choices, unless they are chosen themselves.
_IMPLIED = {*PAPER, *PAPER_SIZE, *PARTS_OFF, *PRIVATE, *_SEEDS, "masking", "sites", "features", *scopes("models")}
_BRING_DEFAULTS = {"model", "recipe", "strategy", "epsilon", "from_run"}
_IMPLIED_FOR_BOOSTING_IN_0_1 = {"rounds": 80, "learning_rate": 0.25}


def resolve_settings(changes: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """The recipe's defaults, then the file `config`, then `changes`."""
    chosen = read_choices(config, changes) | flat_params(changes)
    if params := {name.removeprefix(PARAMS): chosen.pop(name) for name in list(chosen) if name.startswith(PARAMS)}:
        chosen["params"] = params
    if chosen.get("pooled") is True:
        # So that one setting turns any run into its control.
        chosen = {name: value for name, value in chosen.items() if name not in tagged("federated")}
    if chosen.get("from_run"):
        chosen = _with_inherited(chosen, Path(str(chosen["from_run"])))
    sources = dict.fromkeys(chosen, config or "") | dict.fromkeys(("", *changes), "")
    with explaining_faults(Settings, lambda key: "" if key.startswith("params") else sources.get(key), "setting"):
        settings = Settings(**_implied_by(chosen) | chosen | {"implied": sorted(_IMPLIED - chosen.keys())})
    if settings.strategy not in STRATEGIES.names and not is_own(settings.strategy):
        names = ", ".join(STRATEGIES.names)
        raise InputError(f"strategy: should be one of {names}, or a .py file, not {settings.strategy!r}.")
    return settings


def _with_inherited(chosen: dict[str, Any], run: Path) -> dict[str, Any]:
    if not all((run / name).exists() for name in (SETTINGS, "model")):
        raise InputError(f"--from {run}: is no finished run's folder. Name the one that holds {SETTINGS} and model/.")
    earlier = read_toml(run / SETTINGS)
    if str(earlier.get("model")).lower().endswith(".py"):
        earlier["model"] = chosen.get("model", str(run / earlier["model"]))  # the file may have moved
    elif not is_own(earlier.get("model")):
        spec = MODELS[earlier["model"] if earlier.get("model") in MODELS.names else "network"]
        if (
            spec.kind not in UPDATE
            or (
                spec.kind == "boosting"
                and (spec.variant or earlier.get("hierarchy") or earlier.get("epsilon", math.inf) != math.inf)
            )
            or (earlier.get("pooled") and spec.kind != "network")
        ):
            raise InputError(
                f"--from {run}: only networks and plain boosting without --epsilon can be updated. Train anew."
            )
    inherited = {name: earlier[name] for name in _INHERITED if name in earlier}
    for name, value in inherited.items():
        if chosen.get(name, value) != value:
            raise InputError(f"{name}: the run in {run} has {value!r}, and an update keeps that. Remove it, or --from.")
    return chosen | inherited


def flat_params(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With `params.NAME` for each entry of `params`, so that one can be changed alone."""
    flat = dict(settings)
    if isinstance(flat.get("params"), Mapping):
        flat |= {f"{PARAMS}{name}": value for name, value in flat.pop("params").items()}
    return flat


def read_choices(config: str | Path | None, changes: Collection[str] = ()) -> dict[str, Any]:
    """What a file of 0.1 implied is kept, so that its run repeats, unless one of the `changes` brings other values."""
    written = read_toml(Path(config)) if config else {}
    chosen = chosen_in(Path(config or ""), written)
    if not _BRING_DEFAULTS.isdisjoint(changes):
        for name, value in _IMPLIED_FOR_BOOSTING_IN_0_1.items():
            if name in listed(written.get("implied", ())) and chosen.get(name) == value:
                del chosen[name]
    return chosen


def chosen_in(file: Path, written: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings, less the implied ones that are unedited, and with paths taken as relative to the file."""
    if "implied" in written and written.get("epsilon", math.inf) != math.inf:
        written = {"teacher_rounds": 0, **written}  # a private run of 0.1 had no teacher, and must resume without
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
    if in_effect.get("from_run"):
        # A strategy that has turned a part of the recipe off keeps it off.
        implied |= {name: value for name, value in UPDATE.get(spec.kind, {}).items() if implied.get(name) != 0}
    if spec.kind != "network" and in_effect.get("smote"):
        implied["balance"] = 0.0  # the papers take SMOTE or class weights
    if in_effect.get("pooled"):
        implied |= {"sites": 1, "stand_in_vote": False} | ({"rehearsal": False} if spec.kind == "network" else {})
    if in_effect.get("epsilon", math.inf) != math.inf:
        implied |= PRIVATE | (
            PRIVATE_TREES if spec.kind != "network" else WITHOUT_TEACHER if in_effect.get("teacher_rounds") == 0 else {}
        )
    if in_effect.get("noise") == "shared":
        implied["masking"] = True
    if in_effect.get("engine") == "deployment":
        implied["masking"] = in_effect.get("sites") not in range(MIN_COHORT)
    return implied
