"""Compares a study's candidates, and tunes the best by random search."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, TooFewRowsError
from fedsharc.core.progress import Progress
from fedsharc.reports.study_outcomes import CrossValidated, ModelChoice
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import absolute
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.controls import ROW_SETTINGS, Trial, for_strategy
from fedsharc.simulations.studies.folds import cross_validate
from fedsharc.simulations.studies.inputs import Inputs
from fedsharc.simulations.studies.plan import Choosing, Plan

_SHARES = (0.1, 0.25, 0.5, 1.0)  # of the training rows, for the learning curve


def candidates_of(study: Plan, file: Path) -> dict[str, Trial]:
    """Those of the first seed. Every draw is checked now, so that none fails hours later."""
    assert study.choosing
    runs = [trial for trial in study.trials if trial.kind == "federated"]
    has_skews = len({trial.skew for trial in runs}) > 1
    candidates = {
        trial.method + f", {trial.skew}" * has_skews: trial
        for trial in runs
        if trial.settings.seed == runs[0].settings.seed
    }
    for name in study.choosing.search:
        if name in ROW_SETTINGS or not any(name in _search_for(trial, study.choosing) for trial in candidates.values()):
            raise InputError(f"{file}: choose.search.{name}: is not something that a candidate can tune. Remove it.")
    for method, trial in candidates.items():
        for drawn in _draws(trial, study.choosing):
            for changes in (drawn, *(drawn | point for point in _curve_points(trial, study.choosing))):
                try:
                    _changed(trial, changes)
                except InputError as error:
                    raise InputError(f"{file}: choose.search, for {method} at {changes}: {error}") from error
    return candidates


def choose(
    candidates: Mapping[str, Trial],
    choosing: Choosing,
    cache: Path,
    inputs: Inputs,
    progress: Progress,
) -> ModelChoice:
    def validate(trial: Trial, changes: Mapping[str, Any], share: float = 1.0) -> CrossValidated:
        changed = _changed(trial, changes)
        found = _remembered(changed, inputs, choosing.folds, share, cache)
        progress.advance(1)
        return found

    progress.begin("compare", len(candidates))
    compared = {name: validate(trial, {}) for name, trial in candidates.items()}
    progress.end()

    best = max(compared, key=lambda name: compared[name].score)
    winner = candidates[best]
    drawn, points = _draws(winner, choosing), _curve_points(winner, choosing)
    progress.begin("tune", len(drawn) + len(points) + len(_SHARES))
    draws = [(changes, validate(winner, changes)) for changes in drawn]
    tuned = max(draws, key=lambda draw: draw[1].score)[0]
    validation_curve = [(value, validate(winner, tuned | point)) for point in points for value in point.values()]
    learning_curve = []
    for share in _SHARES:
        with suppress(TooFewRowsError):
            learning_curve.append(validate(winner, tuned, share))
    progress.end()
    return ModelChoice(
        candidates=compared,
        best=best,
        draws=draws,
        tuned=tuned,
        curve_setting=next(iter(_search_for(winner, choosing)), ""),
        validation_curve=validation_curve,
        learning_curve=learning_curve,
    )


def _search_for(trial: Trial, choosing: Choosing) -> dict[str, list[Any]]:
    """One search serves all candidates, and each takes the settings that it has a use for."""
    search = for_strategy(choosing.search, trial.settings.strategy)
    return {name: values for name, values in search.items() if name not in trial.settings.unused}


def _draws(trial: Trial, choosing: Choosing) -> list[dict[str, Any]]:
    """The first changes nothing."""
    search = _search_for(trial, choosing)
    count = min(choosing.draws, len(ParameterGrid(search))) * bool(search)
    return [{}, *(ParameterSampler(search, count, random_state=trial.settings.seed) if count else ())]


def _curve_points(trial: Trial, choosing: Choosing) -> list[dict[str, Any]]:
    return [{name: value} for name, values in list(_search_for(trial, choosing).items())[:1] for value in values]


def _changed(trial: Trial, changes: Mapping[str, Any]) -> Trial:
    return replace(trial, settings=absolute(resolve_settings(trial.chosen | dict(changes))))


def _remembered(trial: Trial, inputs: Inputs, folds: int, share: float, cache: Path) -> CrossValidated:
    """On disk, so that a study that was stopped goes on."""
    population = populate(inputs.assign(trial.settings), trial.settings)
    key = hashlib.sha256(
        f"{trial.key} {inputs.code(trial.settings)} {population.fingerprint()} {folds} {share}".encode()
    ).hexdigest()[:24]
    if not (file := cache / f"folds-{key}.json").exists():
        found = cross_validate(
            population,
            trial.settings.replace(sites=len(population.sites)),
            folds,
            share,
            inputs.cache(cache, trial.settings),
        )
        cache.mkdir(exist_ok=True)
        write_atomically(file, found.model_dump_json().encode())
    return CrossValidated.model_validate_json(file.read_bytes())
