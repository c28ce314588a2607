"""The plots of a study's report."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from fedsharc.reports.figures import ACCENT, MUTED, embedded, heatmap, line_style, panels
from fedsharc.reports.study_tables import means_over_seeds


@embedded
def macro_f1_against_skew(results: pd.DataFrame) -> Figure:
    """A line for each method; a pooled one is level."""
    means, skews = means_over_seeds(results, "macro_f1"), [skew for skew in results["skew"].unique() if skew]
    methods = list(results["method"].unique())
    figure, (axes,) = panels(1, max(4, 0.22 * len(methods)))
    for index, method in enumerate(methods):
        rows, style = means.loc[method], line_style(index)
        if "" in rows.index:
            axes.axhline(rows.loc["", "mean"], label=method, linewidth=1.2, color=style["color"], linestyle="--")
            continue
        _with_intervals(
            axes, np.arange(len(skews)) + 0.2 * (index / len(methods) - 0.5), rows.reindex(skews), method, index
        )
    axes.set_xticks(range(len(skews)), skews)
    axes.set(ylabel="Test macro-F1", ylim=(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 1)))
    axes.grid(axis="y")
    figure.legend(loc="outside right upper")
    return figure


@embedded
def macro_f1_by_method(results: pd.DataFrame) -> Figure:
    """For a study of one skew."""
    means = means_over_seeds(results, "macro_f1")
    figure, (axes,) = panels(1, 0.9 + 0.26 * len(means))
    federated = set(results.loc[results["kind"] == "federated", "method"])
    methods = means.index.get_level_values("method")
    colours = [ACCENT if method in federated else MUTED for method in methods]
    axes.barh(range(len(means)), means["mean"], 0.65, xerr=means["margin"], color=colours, error_kw={"elinewidth": 0.8})
    axes.set_yticks(range(len(means)), methods)
    axes.set(xlabel="Test macro-F1 (grey: controls)", xlim=(0, 1), ylim=(len(means) - 0.5, -0.5))
    axes.grid(axis="x")
    return figure


@embedded
def against_epsilon(results: pd.DataFrame) -> Figure:
    """A line for each of the study's other choices."""
    runs = results[results["kind"] == "federated"]
    epsilons = sorted(runs["epsilon"].unique())
    rest = runs["method"].str.replace(r"(epsilon [^,]+|no privacy)(, )?", "", regex=True).str.strip(", ")
    runs = runs.assign(method=(rest + ", " + runs["skew"]).str.strip(", "), skew=runs["epsilon"])
    figure, both = panels(2, 3.4)
    for axes, column, title in zip(
        both, ("macro_f1", "membership_auc"), ("Test macro-F1", "Membership AUC (dashed: chance)"), strict=True
    ):
        means = means_over_seeds(runs, column)
        for index, method in enumerate(runs["method"].unique()):
            _with_intervals(axes, np.arange(len(epsilons)), means.loc[method].reindex(epsilons), method, index)
        axes.set_xticks(
            range(len(epsilons)), [f"{epsilon:g}" if np.isfinite(epsilon) else "none" for epsilon in epsilons]
        )
        axes.set(title=title, xlabel="Epsilon")
        axes.grid(axis="y")
    both[1].axhline(0.5, color=MUTED, linestyle="--")
    low, high = both[1].get_ylim()
    both[1].set_ylim(min(low, 0.45), max(high, 0.65))  # else chance would look like a trend
    both[0].legend(loc="lower right")
    return figure


@embedded
def against_feature_count(results: pd.DataFrame) -> Figure:
    """A line for each method, less its number of features."""
    runs = results[results["kind"] == "federated"]
    lines = runs["method"].str.replace(r"(, )?(features|top_k) [\d+]+", "", regex=True).str.strip(", ")
    if runs["skew"].nunique() > 1:
        lines += ", " + runs["skew"]
    titles = {"accuracy": "Test accuracy", "model_bytes": "Size, kB", "one_row_ms": "One row, microseconds"}
    figure, all_axes = panels(len(titles), 3.8)
    for index, (name, own) in enumerate(runs.groupby(lines, sort=False)):
        means = own.groupby("method")[["feature_count", *titles]].mean().astype(float).sort_values("feature_count")
        for axes, column, unit in zip(all_axes, titles, (1, 1e-3, 1e3), strict=True):
            label = (name or "federated") if column == "accuracy" else None
            axes.plot(
                means["feature_count"], unit * means[column], marker="o", markersize=4, label=label, **line_style(index)
            )
    for axes, title in zip(all_axes, titles.values(), strict=True):
        axes.set(title=title, xlabel="Features")
        axes.grid(axis="y")
    for axes in all_axes[1:]:
        axes.set_ylim(bottom=0)
    figure.legend(loc="outside lower center", ncols=5)
    return figure


@embedded
def per_class(results: pd.DataFrame, prefix: str) -> Figure:
    """The mean of each column with that prefix, for each method and skew."""
    columns = [name for name in results.columns if name.startswith(prefix)]
    means = pd.DataFrame({name.removeprefix(prefix): means_over_seeds(results, name)["mean"] for name in columns})
    figure, (axes,) = panels(1, 1.1 + 0.24 * min(len(means), 60) + 0.8 * (len(columns) > 12))
    names = [" \N{MIDDLE DOT} ".join(filter(None, key)) for key in means.index]
    heatmap(axes, 100 * means.to_numpy(), names, list(means.columns), Normalize(0, 100), _percent)
    return figure


def _percent(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0f}"


def _with_intervals(axes: Axes, places: np.ndarray, rows: pd.DataFrame, label: str, index: int) -> None:
    style: dict[str, Any] = {"marker": "o", "markersize": 4, "elinewidth": 0.7} | line_style(index)
    axes.errorbar(places, rows["mean"], rows["margin"], label=label, **style)
