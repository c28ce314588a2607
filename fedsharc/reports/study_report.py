"""A study's `report.html`."""

from collections.abc import Sequence

import pandas as pd

from fedsharc.reports import choice_plots, study_plots
from fedsharc.reports.pages import render_page
from fedsharc.reports.study_means import means_over_seeds, method_by_skew
from fedsharc.reports.study_outcomes import ModelChoice

_MODELS = (
    "macro_f1",
    "accuracy",
    "roc_auc",
    "feature_count",
    "parameters",
    "model_bytes",
    "one_row_ms",
    "training_seconds",
)
_COSTS = ("false_alarm_rate", "rounds_kept", "exchanges", "bytes_sent", "bytes_received", "seconds")
_GAINS = ("recall_federated", "flagged_alone", "flagged_federated", "false_alarms_alone", "false_alarms_federated")


def render_study_report(
    title: str, results: pd.DataFrame, unseen: pd.DataFrame, failures: Sequence[str], choice: ModelChoice | None
) -> str:
    federated = results[results["kind"] == "federated"]
    site_gains = unseen.groupby(["method", "skew", "seed", "site"], sort=False)
    return render_page(
        "study.html",
        title=title,
        results=results,
        failures=failures,
        plots=study_plots,
        choice=choice,
        choice_plots=choice_plots,
        models=_means(results.dropna(subset="parameters"), _MODELS),
        table=method_by_skew(results, "macro_f1"),
        untrained=int((results["trained"] == 0).sum()),
        costs=_means(federated, _COSTS),
        gains=_means(unseen, _GAINS),
        site_gains=site_gains.agg(attacks=("attack", ", ".join), **{name: (name, "mean") for name in _GAINS})
        if len(unseen)
        else None,
    )


def _means(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({name: means_over_seeds(rows, name)["mean"] for name in columns} if len(rows) else {})
