"""Every setting of a run. `docs/settings.md` says what each one means."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fedsharc.shared.data.layout import Task
from fedsharc.shared.errors import InputError
from fedsharc.shared.hardware import Device, Precision
from fedsharc.shared.models.network import Size
from fedsharc.shared.models.work import Optimiser
from fedsharc.shared.records import Record

Recipe = Literal["default", "paper"]
Partition = Literal["iid", "dirichlet"]
Engine = Literal["local", "ray", "flwr"]

# How each recipe departs from the defaults in Settings.
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "encoding": "standard",
        "size": "paper",
        "tables": False,
        "direct_path": False,
        "smote": True,
        "rounds": 50,
        "local_epochs": 1.0,
        "optimiser": "rmsprop",
        "learning_rate": 0.001,
        "schedule": "constant",
        "fine_tune_share": 0.08,
        "balance": 0.0,
        "clip_norm": 0.0,
        "server_momentum": 0.0,
    },
}
_SEEDS = ("split_seed", "partition_seed", "training_seed")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Settings(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    # Rows
    data: Names = ()
    test: Names = ()
    task: Task = "category"
    keep_artefacts: bool = False

    # Sites
    sites: int = Field(10, ge=1, le=10_000)
    partition: Partition = "iid"
    dirichlet_alpha: float = Field(0.5, gt=0)
    smallest_site: int = Field(20, ge=1)

    # Features
    features: int = Field(30, ge=1)
    fixed_features: Names = ()
    boruta_alpha: float = Field(0.05, gt=0, lt=1)
    top_k: Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(_listed)] = (20,)

    # Training
    recipe: Recipe = "default"
    encoding: Literal["rank", "standard"] = "rank"
    size: Size = "compact"
    tables: bool = True
    direct_path: bool = True
    smote: bool = False
    rounds: int = Field(20, ge=1)
    local_epochs: float = Field(2.0, gt=0)
    batch_size: int = Field(0, ge=0)
    optimiser: Optimiser = "adam"
    learning_rate: float = Field(0.003, gt=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    fine_tune_share: float = Field(0.0, ge=0, le=1)
    focal_gamma: float = Field(2.0, ge=0)
    balance: float = Field(0.25, ge=0, le=1)
    clip_norm: float = Field(5.0, ge=0)
    server_momentum: float = Field(0.5, ge=0, lt=1)

    # Seeds
    seed: Seed = 0
    split_seed: Seed = 0
    partition_seed: Seed = 0
    training_seed: Seed = 0

    # Machine
    engine: Engine = "local"
    device: Device = "auto"
    precision: Precision = "auto"
    threads: int = Field(1, ge=1)
    ray_address: str = ""
    gpus_per_site: float = Field(0.25, gt=0, le=1)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.tables and self.encoding != "rank":
            raise ValueError('tables: they need ranks. Set tables = false or encoding = "rank"')
        if list(self.top_k) != sorted(set(self.top_k), reverse=True):
            raise ValueError("top_k: each number must be smaller than the one before, as in 20, 15, 10")
        if self.test and not self.data:
            raise ValueError("test: there are no training rows to go with it. Give DATA too")
        if self.ray_address and self.engine != "ray":
            raise ValueError("ray_address: only the ray engine uses it. Add --engine ray")
        return self

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump())


def resolve_settings(changes: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """The recipe's defaults, then the file `config`, then `changes`."""
    from_file = read_toml(Path(config)) if config else {}
    # A saved settings.toml spells out what its recipe and seed implied. Those follow a new recipe or seed.
    implied = _implied_by(from_file)
    chosen = {name: value for name, value in from_file.items() if name not in implied or implied[name] != value}
    if config:
        chosen |= paths_beside(Path(config), chosen)
    chosen |= changes
    try:
        return Settings(**_implied_by(chosen) | chosen)
    except ValidationError as error:
        faults = [
            _describe(fault, config if fault["loc"] and fault["loc"][0] not in changes else None)
            for fault in error.errors()
            if not fault["loc"] or fault["loc"][0] in chosen
        ]
        raise InputError("\n".join(faults)) from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}). Check the path and that line.") from error


def paths_beside(file: Path, chosen: Mapping[str, Any]) -> dict[str, list[str]]:
    """The paths among the settings, taken as relative to the file that names them."""
    return {
        name: [str(file.parent / str(path)) for path in _listed(chosen[name])]
        for name in ("data", "test")
        if name in chosen
    }


def _implied_by(chosen: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {name: Settings.model_fields[name].default for recipe in RECIPES.values() for name in recipe}
    implied = defaults | RECIPES.get(str(chosen.get("recipe")), {})
    if chosen.get("size") == "paper":
        implied |= {"tables": False, "direct_path": False}
    if chosen.get("encoding") == "standard":
        implied |= {"tables": False}
    return implied | dict.fromkeys(_SEEDS, chosen.get("seed", 0))


def _describe(fault: Mapping[str, Any], config: str | Path | None) -> str:
    if not fault["loc"]:
        return f"{fault['ctx']['error']}."
    place = f"{config}: {fault['loc'][0]}" if config else fault["loc"][0]
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(fault["loc"][0], Settings.model_fields, n=1, cutoff=0.45)
        return f"{place}: no such setting. " + (f"Did you mean {close[0]}?" if close else "Remove it.")
    return f"{place}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
