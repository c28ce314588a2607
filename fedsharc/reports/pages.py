"""The pages of a run, a study and `explain`. Each is self-contained, and escapes every value, so text stays text."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.own_code import identity_of, title_of
from fedsharc.reports import choice_plots, row_plots, run_plots, sample_plots, study_plots, timelines
from fedsharc.reports.explained import Explained
from fedsharc.reports.study_outcomes import ModelChoice, Spread
from fedsharc.reports.study_tables import SPREADS, means_over_seeds, method_by_skew, metric_title, recipes_of
from fedsharc.selection.own_selector import load_selector
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings

_ABSENT = "\N{EN DASH}"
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
_PERSONAL = ("held_class_f1", "accuracy", "false_alarm_rate", "unseen_recall", "unseen_detection_rate")
_COSTS = ("detection_rate", "false_alarm_rate", "rounds_kept", "exchanges", "bytes_sent", "bytes_received", "seconds")
_GAINS = ("recall_federated", "flagged_alone", "flagged_federated", "false_alarms_alone", "false_alarms_federated")


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value: _ABSENT if value is None or math.isnan(value) else f"{value:.3f}",
        "percent": lambda value: _ABSENT if value is None or math.isnan(value) else f"{value:.1%}",
        "own_title": title_of,
        "metric": metric_title,
        "mean": _mean,
        "whole": lambda value: f"{value:,.0f}",
        "megabytes": lambda value: f"{value / 1e6:,.1f} MB",
    }
    return environment.get_template(template).render(**values)


def render_run_report(summary: Summary, settings: Settings) -> str:
    # A report gets passed around, so it names the files but not the folders they were in.
    shown = settings.replace(data=tuple(summary.data.origin.files), test=tuple(summary.data.origin.test_files))
    shown = shown.replace(**{name: path.name for name, path in settings.own_files.items()})
    selector = load_selector(identity_of(settings.selector)) if settings.has_vote else None
    return render_page(
        "run.html", summary=summary, settings=shown, selector=selector, plots=run_plots, fewest_rows=MIN_ROWS
    )


def check_page_name(out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the explanation is a web page. End the name in .html.")


def write_explanation(found: Explained | timelines.CaptureStory, out: Path) -> None:
    if isinstance(found, Explained):
        page = render_page("explanation.html", found=found, row_plots=row_plots, sample_plots=sample_plots)
    else:
        page = render_page("capture.html", story=found, plots=timelines)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error


def render_study_report(
    title: str,
    *,
    results: pd.DataFrame,
    rounds: pd.DataFrame,
    personal: pd.DataFrame,
    unseen: pd.DataFrame,
    compared: pd.DataFrame,
    metrics: Sequence[str],
    spread: Spread,
    failures: Sequence[str],
    choice: ModelChoice | None,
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
        tables={metric: method_by_skew(results, metric, spread) for metric in metrics},
        spread=spread,
        spread_title=SPREADS[spread],
        recipes=recipes_of(results),
        compared=compared,
        curves=list(rounds.dropna(subset=["validation_macro_f1", "seconds"]).groupby("skew", sort=False)),
        personal=_means(personal.assign(method=personal["method"] + ": " + personal["personal_model"]), _PERSONAL)
        if len(personal)
        else None,
        untrained=int((results["trained"] == 0).sum()),
        costs=_means(federated, _COSTS),
        gains=_means(unseen, _GAINS),
        site_gains=site_gains.agg(attacks=("attack", ", ".join), **{name: (name, "mean") for name in _GAINS})
        if len(unseen)
        else None,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _means(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({name: means_over_seeds(rows, name)["mean"] for name in columns} if len(rows) else {})
