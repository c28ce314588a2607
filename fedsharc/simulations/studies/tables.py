"""A study's outcomes as tidy tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedsharc.core.own_code import PARTS, is_object, title_of
from fedsharc.evaluation.metrics import accuracy, detection_rate, further_scores, macro_f1
from fedsharc.reports.study_outcomes import OF_SITES_ALONE, Outcome, Tested
from fedsharc.shared.results import PersonalScores, RoundScores
from fedsharc.simulations.studies.controls import Trial
from fedsharc.simulations.studies.plan import Plan


def results_table(study: Plan, outcomes: Mapping[str, Outcome], folders: Mapping[str, str]) -> pd.DataFrame:
    """One row for each model: a run, or one site of a run in which each trained alone."""
    table = pd.DataFrame(
        _identify(trial)
        | {"site": tested.site, "trained": tested.trained, "folder": folders[trial.key]}
        | {"recipe": "" if trial.kind == "lightgbm" else trial.settings.recipe_in_words}
        | {"synthetic": outcome.synthetic, "injected": outcome.injected}
        | tested.model_dump(exclude={"confusion", *OF_SITES_ALONE})
        | {"seconds": outcome.seconds / len(outcome.tested)}
        | _scores(outcome, tested)
        for trial in study.trials
        if (outcome := outcomes.get(trial.key))
        for tested in outcome.tested
    )
    # Else a count that some rows lack would be written as 117.0.
    return table.astype(
        {name: "Int64" for name, field in Tested.model_fields.items() if field.annotation == int | None}
    )


def rounds_table(study: Plan, outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
    """One row for each round of each federated run's first training."""
    rows = [
        _identify(trial) | scores.model_dump()
        for trial in study.trials
        if trial.key in outcomes
        for scores in outcomes[trial.key].rounds
    ]
    return _table(rows, RoundScores.model_fields)


def personal_table(study: Plan, outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
    """One row for each run, site and model: shared, personal or local only."""
    rows = [
        _identify(trial)
        | {"personal_model": scores.model}
        | scores.model_dump(exclude={"model"})
        | {"unseen": "+".join(scores.unseen)}
        for trial in study.trials
        if trial.key in outcomes
        for scores in outcomes[trial.key].personal
    ]
    return _table(rows, ["personal_model", *(name for name in PersonalScores.model_fields if name != "model")])


def unseen_table(study: Plan, outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
    """One row for each federated run, site and attack of which that site has no training row."""
    rows = []
    for trial in study.trials:
        together, apart = outcomes.get(trial.key), outcomes.get(study.alone_of.get(trial.key, ""))
        if not together or not apart:
            continue
        shared = _scores(together, together.tested[0])
        for tested in apart.tested:
            own = _scores(apart, tested)
            rows += [
                _identify(trial)
                | {"site": tested.site, "attack": name, "recall_federated": shared[f"recall_{name}"]}
                | {"flagged_alone": own.get(f"flagged_{name}"), "flagged_federated": shared.get(f"flagged_{name}")}
                | {"false_alarms_alone": own["false_alarm_rate"], "false_alarms_federated": shared["false_alarm_rate"]}
                for name, held in zip(apart.classes, tested.training_rows or (), strict=True)
                if not held and name != apart.benign and f"recall_{name}" in shared
            ]
    return _table(rows, ["site", "attack"])


def _table(rows: list[dict[str, Any]], columns_if_empty: Iterable[str]) -> pd.DataFrame:
    if not rows:
        return pd.DataFrame(columns=["method", "skew", "seed", *columns_if_empty])
    return pd.DataFrame(rows).fillna(np.nan).infer_objects()


def _identify(trial: Trial) -> dict[str, Any]:
    varied = {
        name: "+".join(map(str, value)) if isinstance(value, tuple) else value for name, value in trial.varied.items()
    }
    varied |= {name: title_of(value) for name, value in varied.items() if name in PARTS and is_object(value)}
    return {"method": trial.method, "kind": trial.kind, "skew": trial.skew, "seed": trial.settings.seed} | varied


def _scores(outcome: Outcome, tested: Tested) -> dict[str, float]:
    """`flagged` is the share of an attack's rows that were called any attack."""
    confusion = np.array(tested.confusion)
    rows = confusion.sum(axis=1)
    held = np.flatnonzero(rows).tolist()
    scores = {"macro_f1": macro_f1(confusion), "accuracy": accuracy(confusion), **further_scores(confusion)}
    scores |= {"detection_rate": np.nan, "false_alarm_rate": np.nan}
    scores |= {f"recall_{outcome.classes[index]}": confusion[index, index] / rows[index] for index in held}
    if not outcome.benign:
        return scores
    benign = outcome.classes.index(outcome.benign)
    flagged = 1 - confusion[:, benign] / np.where(rows, rows, np.nan)
    detected = detection_rate(confusion, benign)
    scores |= {"detection_rate": np.nan if detected is None else detected, "false_alarm_rate": flagged[benign]}
    return scores | {f"flagged_{outcome.classes[index]}": flagged[index] for index in held if index != benign}
