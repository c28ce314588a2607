"""Compares a study's candidates, and tunes the best by random search."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from fedsharc.server.resuming import absolute
from fedsharc.shared.atomic import write_atomically
from fedsharc.shared.errors import InputError, TooFewRowsError
from fedsharc.shared.outcomes import Choice, CrossValidated
from fedsharc.shared.progress import Progress
from fedsharc.shared.recipes import MODEL_SETTINGS, MODELS
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.population import populate
from fedsharc.simulations.studies.folds import cross_validate
from fedsharc.simulations.studies.plan import ROW_SETTINGS, Choosing, Study, Trial

_SHARES = (0.1, 0.25, 0.5, 1.0)  # of the training rows, for the learning curve


def candidates_of(study: Study, file: Path) -> dict[str, Trial]:
    """Those of the first seed. Each value of the search is checked now, so that none fails hours later."""
    assert study.choosing
    runs = [trial for trial in study.trials if trial.kind == "federated"]
    has_skews = len({trial.skew for trial in runs}) > 1
    candidates = {
        trial.method + f", {trial.skew}" * has_skews: trial
        for trial in runs
        if trial.settings.seed == runs[0].settings.seed
    }
    for name, values in study.choosing.search.items():
        users = [trial for trial in candidates.values() if name in _search_for(trial, study.choosing)]
        if name in ROW_SETTINGS or not users:
            raise InputError(f"{file}: choose.search.{name}: is not something that a candidate can tune. Remove it.")
        try:
            for trial in users:
                for value in values:
                    _changed(trial, {name: value})
        except InputError as error:
            raise InputError(f"{file}: choose.search: {error}") from error
    return candidates


def choose(candidates: Mapping[str, Trial], choosing: Choosing, cache: Path, progress: Progress) -> Choice:
    def validate(trial: Trial, changes: Mapping[str, Any], share: float = 1.0) -> CrossValidated:
        found = _remembered(_changed(trial, changes), choosing.folds, share, cache)
        progress.advance(1)
        return found

    progress.begin("compare", len(candidates))
    compared = {name: validate(trial, {}) for name, trial in candidates.items()}
    progress.end()

    best = max(compared, key=lambda name: compared[name].score)
    winner, search = candidates[best], _search_for(candidates[best], choosing)
    count = min(choosing.draws, len(ParameterGrid(search))) * bool(search)
    drawn = ParameterSampler(search, count, random_state=winner.settings.seed) if count else []
    setting = next(iter(search), "")
    progress.begin("tune", 1 + count + len(search.get(setting, ())) + len(_SHARES))
    draws = [(changes, validate(winner, changes)) for changes in (dict[str, Any](), *drawn)]
    tuned = max(draws, key=lambda draw: draw[1].score)[0]
    validation_curve = [(value, validate(winner, tuned | {setting: value})) for value in search.get(setting, ())]
    learning_curve = []
    for share in _SHARES:
        with suppress(TooFewRowsError):
            learning_curve.append(validate(winner, tuned, share))
    progress.end()
    return Choice(
        candidates=compared,
        best=best,
        draws=draws,
        tuned=tuned,
        curve_setting=setting,
        validation_curve=validation_curve,
        learning_curve=learning_curve,
    )


def _search_for(trial: Trial, choosing: Choosing) -> dict[str, list[Any]]:
    """One search serves all candidates, and each takes the settings that its model has."""
    foreign = MODEL_SETTINGS - set(MODELS[trial.settings.model].settings)
    return {name: values for name, values in choosing.search.items() if name not in foreign}


def _changed(trial: Trial, changes: Mapping[str, Any]) -> Trial:
    return replace(trial, settings=absolute(resolve_settings(trial.chosen | dict(changes))))


def _remembered(trial: Trial, folds: int, share: float, cache: Path) -> CrossValidated:
    """On disk, so that a study that was stopped goes on."""
    population = populate(assign(trial.settings), trial.settings)
    key = hashlib.sha256(f"{trial.key} {population.fingerprint()} {folds} {share}".encode()).hexdigest()[:24]
    if not (file := cache / f"folds-{key}.json").exists():
        found = cross_validate(population, trial.settings.replace(sites=len(population.sites)), folds, share, cache)
        cache.mkdir(exist_ok=True)
        write_atomically(file, found.model_dump_json().encode())
    return CrossValidated.model_validate_json(file.read_bytes())
