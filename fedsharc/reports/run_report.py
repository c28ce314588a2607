"""A run's `report.html`."""

from pathlib import Path

from fedsharc.core.limits import MIN_ROWS
from fedsharc.reports import run_plots
from fedsharc.reports.pages import render_page
from fedsharc.shared.recipes import MODELS
from fedsharc.shared.results import Summary
from fedsharc.shared.settings import Settings

_SELECTORS = {
    "boruta-shap": "ran Boruta, then ranked the survivors by LightGBM's SHAP values",
    "shap-rfecv": "dropped features by their SHAP values until the cross-validated AUC peaked",
    "shap": "ranked the features by a random forest's SHAP values",
    "univariate": "ranked the features by their ANOVA F-score",
    "rfe": "ranked the features by recursive elimination",
    "forest": "ranked the features by a random forest's importances",
    "forward": "added features one at a time, by a decision tree's accuracy",
    "information-gain": "ranked the features by their information gain",
}


def render_run_report(summary: Summary, settings: Settings) -> str:
    # A report gets passed around, so it names the files but not the folders they were in.
    shown = settings.replace(data=tuple(summary.data.origin.files), test=tuple(summary.data.origin.test_files))
    shown = shown.replace(strategy=Path(settings.strategy).name)
    described = {"model_title": MODELS[settings.model].title, "selector_text": _SELECTORS.get(settings.selector)}
    return render_page("run.html", **described, summary=summary, settings=shown, plots=run_plots, fewest_rows=MIN_ROWS)
