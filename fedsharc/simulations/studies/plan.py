"""From a study file to its trials: every combination of the grid and the seeds, and the controls for each."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from fedsharc.server.resuming import absolute
from fedsharc.shared.errors import InputError
from fedsharc.shared.recipes import MODEL_SETTINGS, MODELS, PARTS_OFF, STRATEGIES
from fedsharc.shared.records import Record
from fedsharc.shared.settings import Settings, chosen_in, resolve_settings
from fedsharc.shared.toml_files import read_toml

Kind = Literal["federated", "pooled", "alone", "lightgbm"]

_MOST_RUNS = 10_000
ROW_SETTINGS = {
    "data",
    "test",
    "test_share",
    "layout",
    "label",
    "class_cap",
    "task",
    "keep_artefacts",
    "leave_out",
    "site_column",
    "seed",
    "split_seed",
    "training_seed",
}
_SKEW = {"partition", "dirichlet_alpha", "classes_per_site", "skew_by", "site_column"}
_SITES = _SKEW | {"sites", "smallest_site", "partition_seed"}
# What only a federation has. A control takes the recipe's own values for these.
_FEDERATION = {
    *("strategy", "participation", "distrusted_share", "mixture_components"),
    *("flipping_sites", "scaling_sites", "update_scale", "masking", "epsilon", "delta"),
}.union(*STRATEGIES.values())
# These stand-ins are for rows held elsewhere, which a control has none of. Its warm start stays, as a part of training.
_NO_STAND_INS = {"stand_in_vote": False, "rehearsal": False}
_CONTROL_NAMES = {"pooled": "pooled", "alone": "each site alone", "lightgbm": "pooled LightGBM"}


class Choosing(Record):
    """A study file's `[choose]`."""

    folds: int = Field(3, ge=2, le=20)
    draws: int = Field(8, ge=0, le=_MOST_RUNS)
    search: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


class _StudyFile(Record):
    title: str = "Study"
    controls: tuple[Literal["pooled", "alone", "lightgbm"], ...] = ("pooled", "alone", "lightgbm")
    choose: Choosing | None = None
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    kind: Kind
    method: str  # what sets it apart from the study's other trials, skew and seed aside
    skew: str  # empty for pooled rows
    varied: dict[str, Any]  # the settings that the grid changes
    settings: Settings
    chosen: dict[str, Any]  # from which the settings were resolved
    point: dict[str, Any]  # those of them that come from the grid

    @property
    def key(self) -> str:
        """Equal for trials that would give the same result on the same files."""
        described = self.settings.model_dump_json(exclude={"implied", "engine", "ray_address", "gpus_per_site"})
        own_files = b"".join(path.read_bytes() for path in self.settings.own_files.values() if path.is_file())
        return hashlib.sha256(f"{self.kind} {described}".encode() + own_files).hexdigest()[:12]


@dataclass(frozen=True)
class Study:
    title: str
    trials: list[Trial]
    alone_of: dict[str, str]  # a federated trial's key -> the key of its sites training alone
    choosing: Choosing | None


def plan_study(file: Path, changes: Mapping[str, Any], only: tuple[str, dict[str, Any]] | None = None) -> Study:
    """`changes` outrank the file's `[settings]`, and its `[grid]` outranks both. `only` takes the grid's place."""
    written = _read(file)
    base = chosen_in(file, written.settings) | dict(changes)
    axes = [[_point(file, name, value) for value in values] for name, values in written.grid.items()]
    if written.choose and (differing := {name for axis in axes for _, point in axis for name in point} & ROW_SETTINGS):
        raise InputError(f"{file}: {min(differing)}: candidates must have the same rows. Move it to [settings].")
    axes = [[only]] if only else axes
    varied = {name for axis in axes for _, settings in axis for name in settings}
    if "seed" in base.keys() | varied:
        raise InputError(f"{file}: seed: a study takes its seeds from the list `seeds` at the top. Move it there.")
    if written.choose:
        # With a split of its own, another seed would be tested on rows that the choice was made on.
        base = {"split_seed": written.seeds[0]} | base
    trials, alone_of = dict[tuple[str, str], Trial](), dict[str, str]()
    labelled = dict[tuple[int, str, str], str]()
    for seed, *points in product(written.seeds, *axes):
        try:
            group = list(_trial_and_controls(base | {"seed": seed}, points, sorted(varied)))
        except InputError as error:
            where = ", ".join(label or str(settings) for label, settings in points)
            raise InputError(f"{file}{f', at {where}' * bool(where)}: {error}") from error
        # A run that is pooled already has no sites, and is its own control.
        kinds = {"federated", *written.controls} - ({"pooled", "alone"} if group[0].settings.pooled else set())
        for trial in (trial for trial in group if trial.kind in kinds):
            trials.setdefault((trial.key, trial.method * (trial.kind == "federated")), trial)
        alone_of[group[0].key] = group[2].key
        if labelled.setdefault((seed, group[0].method, group[0].skew), group[0].key) != group[0].key:
            raise InputError(
                f"{file}: two different runs would both be called '{group[0].method}', and be averaged as one. "
                'Write their points as tables with different names, as in { name = "first", ... }.'
            )
        if len(trials) > _MOST_RUNS:
            raise InputError(f"{file}: the grid makes more than {_MOST_RUNS:,} runs. Split it into several studies.")
    order = {kind: place for place, kind in enumerate(("federated", *_CONTROL_NAMES))}
    return Study(written.title, sorted(trials.values(), key=lambda trial: order[trial.kind]), alone_of, written.choose)


def _read(file: Path) -> _StudyFile:
    try:
        written = _StudyFile(**read_toml(file))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{file}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}. "
            "A study has a title, lists of seeds and controls, [settings], a [grid] of lists, and [choose]."
        ) from error
    if empty := [name for name, values in written.grid.items() if not values]:
        raise InputError(f"{file}: grid.{empty[0]}: the list is empty. Give it values, or remove it.")
    return written


def _point(file: Path, axis: str, value: Any) -> tuple[str, dict[str, Any]]:
    """One value of an axis, as its label and its settings. A table sets several at once, and may have a name."""
    settings = dict(value) if isinstance(value, dict) else {axis: value}
    return str(settings.pop("name", "")), chosen_in(file, settings)


def _trial_and_controls(
    base: dict[str, Any], points: list[tuple[str, dict[str, Any]]], varied: list[str]
) -> Iterator[Trial]:
    point = {name: value for _, settings in points for name, value in settings.items()}
    if model := MODELS.get(str(point.get("model"))):
        # Where the grid varies the model, a setting for all runs goes to the models that have it.
        base = {name: value for name, value in base.items() if name not in MODEL_SETTINGS - set(model.settings)}
    chosen = base | point
    if chosen.get("engine", "local") != "local":
        raise InputError("engine: a study runs each simulation in one process. Use --ray to spread the runs.")
    is_network = resolve_settings(chosen).family == "network"
    without_stand_ins = _NO_STAND_INS if is_network else {"stand_in_vote": False}
    # Trees have no recipe, so these are simply settings of the model.
    of_federation = _FEDERATION - (set() if is_network else {"balance", "patience", "shift_logits"})
    own = {name: value for name, value in base.items() if name in PARTS_OFF}
    own |= {name: value for name, value in chosen.items() if name not in of_federation} | without_stand_ins
    kinds: dict[Kind, dict[str, Any]] = {
        "federated": chosen,
        "pooled": {name: value for name, value in own.items() if name not in _SITES - ROW_SETTINGS} | {"pooled": True},
        "alone": own,
        "lightgbm": {name: value for name, value in chosen.items() if name in ROW_SETTINGS} | {"sites": 1},
    }
    for kind, kept in kinds.items():
        settings = absolute(resolve_settings(kept))
        is_pooled = kind in ("pooled", "lightgbm")
        shown = (
            kept.keys()
            - _SKEW
            - (set() if kind == "federated" else {"pooled"})
            - (set() if kind == "federated" else of_federation)
            - (_SITES if is_pooled else set())
        )
        labels = [
            label
            for label, changed in points
            if label and not changed.keys() & _SKEW and (kind == "federated" or (changed and changed.keys() <= shown))
        ]
        for label, changed in points:
            if label not in labels:
                labels += [_describe(name, value) for name, value in changed.items() if name in shown]
        if kind == "federated" and settings.strategy != "default":
            # A baseline that got a part of the recipe back from [settings] must not pass for the plain one.
            plain = STRATEGIES.get(settings.strategy, PARTS_OFF)
            restored = [name for name in plain if name in base and name not in varied and base[name] != plain[name]]
            labels += [_describe(name, base[name]) for name in restored]
        method = ", ".join(labels if kind == "federated" else [_CONTROL_NAMES[kind], *labels]) or (
            "pooled" if settings.pooled else "federated"
        )
        values = {name: getattr(settings, name) for name in varied if name in Settings.model_fields}
        skew = next((label for label, changed in points if label and changed.keys() & _SKEW), settings.skew)
        yield Trial(kind, method, "" if is_pooled else skew, values, settings, kept, point)


def _describe(name: str, value: Any) -> str:
    values = value if isinstance(value, list) else [value]
    if name in ("data", "test", "strategy"):
        return "+".join(str(Path(*Path(path).parts[-2 if name != "strategy" else -1 :])) for path in values)
    if name == "epsilon" and value == math.inf:
        return "no privacy"
    text = "+".join(str(item).lower() if isinstance(item, bool) else str(item) for item in values)
    return text if name in ("model", "selector") else f"{name} {text or 'none'}"
