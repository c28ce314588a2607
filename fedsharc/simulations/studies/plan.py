"""From a study file to its trials: every combination of the grid and the seeds, and the controls for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from fedsharc.core.errors import InputError
from fedsharc.core.records import Record
from fedsharc.core.toml_files import read_record
from fedsharc.server.configuration import chosen_in
from fedsharc.simulations.studies.controls import ROW_SETTINGS, Trial, TrialKind, trial_and_controls

_MAX_RUNS = 10_000


class Choosing(Record):
    """A study file's `[choose]`."""

    folds: int = Field(3, ge=2, le=20)
    draws: int = Field(8, ge=0, le=_MAX_RUNS)
    search: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


class _StudyFile(Record):
    title: str = "Study"
    controls: tuple[Literal["pooled", "alone", "lightgbm"], ...] = ("pooled", "alone", "lightgbm")
    choose: Choosing | None = None
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)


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
            group = list(trial_and_controls(base | {"seed": seed}, points, sorted(varied)))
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
        if len(trials) > _MAX_RUNS:
            raise InputError(f"{file}: the grid makes more than {_MAX_RUNS:,} runs. Split it into several studies.")
    order = {kind: place for place, kind in enumerate(get_args(TrialKind))}
    return Study(written.title, sorted(trials.values(), key=lambda trial: order[trial.kind]), alone_of, written.choose)


def _read(file: Path) -> _StudyFile:
    written = read_record(_StudyFile, file)
    if empty := [name for name, values in written.grid.items() if not values]:
        raise InputError(f"{file}: grid.{empty[0]}: the list is empty. Give it values, or remove it.")
    return written


def _point(file: Path, axis: str, value: Any) -> tuple[str, dict[str, Any]]:
    """One value of an axis, as its label and its settings. A table sets several at once, and may have a name."""
    settings = dict(value) if isinstance(value, dict) else {axis: value}
    return str(settings.pop("name", "")), chosen_in(file, settings)
