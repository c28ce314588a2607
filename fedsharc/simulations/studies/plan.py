"""From a study file to its trials: every combination of the grid and the seeds, and the controls for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from fedsharc.core.errors import InputError
from fedsharc.core.records import Names, Record
from fedsharc.core.toml_files import explaining_faults, read_toml
from fedsharc.reports.study_outcomes import METRICS, Spread
from fedsharc.server.configuration import PARAMS, chosen_in, flat_params
from fedsharc.shared.own_parts import with_names
from fedsharc.simulations.studies.controls import ROW_SETTINGS, Trial, TrialKind, trial_and_controls

_MAX_RUNS = 10_000


def _flat(table: Any) -> Any:
    """TOML reads `params.mu` as a table within a table."""
    return flat_params(table) if isinstance(table, Mapping) else table


class Choosing(Record):
    """A study file's `[choose]`."""

    folds: int = Field(3, ge=2, le=20)
    draws: int = Field(8, ge=0, le=_MAX_RUNS)
    search: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_flat)] = Field(
        default_factory=dict
    )


class _StudyFile(Record):
    title: str = "Study"
    controls: tuple[Literal["pooled", "alone", "lightgbm"], ...] = ("pooled", "alone", "lightgbm")
    choose: Choosing | None = None
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1)
    metrics: Names = Field(("macro_f1",), min_length=1)
    spread: Spread = "interval"
    reference: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: Annotated[dict[str, list[Any]], BeforeValidator(_flat)] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    title: str
    trials: list[Trial]
    alone_of: dict[str, str]  # a federated trial's key -> the key of its sites training alone
    choosing: Choosing | None
    metrics: tuple[str, ...]
    spread: Spread
    reference: str  # the method that the others are tested against


def file_of(study: Path | Mapping[str, Any]) -> Path:
    """For messages, and as the place from which relative paths start."""
    return study if isinstance(study, Path) else Path("the study")


def plan_study(
    study: Path | Mapping[str, Any], changes: Mapping[str, Any], only: tuple[str, dict[str, Any]] | None = None
) -> Plan:
    """`changes` outrank the file's `[settings]`, and its `[grid]` outranks both. `only` takes the grid's place."""
    file, written = file_of(study), _read(study)
    base = {"figure_files": False} | chosen_in(file, with_names(written.settings)) | flat_params(changes)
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
    ordered = sorted(trials.values(), key=lambda trial: order[trial.kind])
    for name in sorted(base.keys() | varied):
        if name.startswith(PARAMS) and not any(name in trial.chosen for trial in ordered):
            raise InputError(f"{file}: {name}: no strategy of the study has it. Remove it.")
    if written.reference not in ("", *(methods := dict.fromkeys(trial.method for trial in ordered))) and not only:
        raise InputError(f"{file}: reference: no method is called so. Choose from {'; '.join(methods)}.")
    return Plan(written.title, ordered, alone_of, written.choose, written.metrics, written.spread, written.reference)


def _read(study: Path | Mapping[str, Any]) -> _StudyFile:
    with explaining_faults(_StudyFile, lambda _: file_of(study)):
        written = _StudyFile(**(read_toml(study) if isinstance(study, Path) else study))
    if empty := [name for name, values in written.grid.items() if not values]:
        raise InputError(f"{file_of(study)}: grid.{empty[0]}: the list is empty. Give it values, or remove it.")
    for name in written.metrics:
        if name not in METRICS and not name.startswith(("recall_", "flagged_")):
            raise InputError(
                f"{file_of(study)}: metrics: should be recall_CLASS, flagged_CLASS "
                f"or one of {', '.join(METRICS)}, not {name}."
            )
    return written


def _point(file: Path, axis: str, value: Any) -> tuple[str, dict[str, Any]]:
    """One value of an axis, as its label and its settings. A table sets several at once, and may have a name."""
    settings = dict(value) if isinstance(value, dict) and axis != "params" else {axis: value}
    return str(settings.pop("name", "")), chosen_in(file, with_names(settings))
