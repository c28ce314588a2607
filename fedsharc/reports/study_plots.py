"""The plots of a study's report."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsharc.reports.figures import (
    ACCENT,
    COSTS,
    DASHES,
    MUTED,
    embedded,
    heatmap,
    legend,
    line_style,
    panels,
    percent,
)
from fedsharc.reports.study_outcomes import Spread
from fedsharc.reports.study_tables import means_over_seeds, metric_title


@embedded
def against_skew(results: pd.DataFrame, metric: str, spread: Spread) -> Figure:
    """A line for each method; a pooled one is level."""
    means, skews = _means(results, metric, spread), [skew for skew in results["skew"].unique() if skew]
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
    axes.set_xticks(range(len(skews)), [textwrap.fill(skew, 11 if len(skews) > 3 else 18) for skew in skews])
    low, high = axes.get_ylim()
    axes.set(ylabel=metric_title(metric), ylim=(max(low, 0), min(high, 1) if means["mean"].max() <= 1 else high))
    axes.grid(axis="y")
    legend(figure, "right upper")
    return figure


@embedded
def by_method(results: pd.DataFrame, metric: str, spread: Spread) -> Figure:
    """For a study of one skew."""
    means = _means(results, metric, spread)
    figure, (axes,) = panels(1, 0.9 + 0.26 * len(means))
    federated = set(results.loc[results["kind"] == "federated", "method"])
    methods = means.index.get_level_values("method")
    colours = [ACCENT if method in federated else MUTED for method in methods]
    axes.barh(range(len(means)), means["mean"], 0.65, xerr=means["margin"], color=colours, error_kw={"elinewidth": 0.8})
    axes.set_yticks(range(len(means)), methods)
    axes.set(
        xlabel=metric_title(metric) + " (grey: controls)" * (MUTED in colours),
        xlim=(0, 1 if means["mean"].max() <= 1 else None),
        ylim=(len(means) - 0.5, -0.5),
    )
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
    legend(figure, "lower center", 5)
    return figure


@embedded
def per_class(results: pd.DataFrame, prefix: str) -> Figure:
    """The mean of each column with that prefix, for each method and skew."""
    columns = [name for name in results.columns if name.startswith(prefix)]
    means = pd.DataFrame({name.removeprefix(prefix): means_over_seeds(results, name)["mean"] for name in columns})
    figure, (axes,) = panels(1, 1.1 + 0.24 * min(len(means), 60) + 0.8 * (len(columns) > 12))
    names = [" \N{MIDDLE DOT} ".join(filter(None, key)) for key in means.index]
    heatmap(axes, 100 * means.to_numpy(), names, list(means.columns), Normalize(0, 100), percent)
    return figure


@embedded
def against_cost(rounds: pd.DataFrame) -> Figure:
    """A line for each method of one skew: the mean over the seeds, as far as all of them got."""
    figure, all_axes = panels(len(COSTS), 3.4 + 0.2 * -(-rounds["method"].nunique() // 4))
    for index, (method, own) in enumerate(rounds.groupby("method", sort=False)):
        groups = own.groupby("round", as_index=False)
        means = groups[["validation_macro_f1", "bytes_per_site", "seconds"]].mean().astype(float)
        means = means[groups.size()["size"] == own["seed"].nunique()]
        for axes, (column, _, unit) in zip(all_axes, COSTS, strict=True):
            label = method if column == "round" else None
            axes.plot(
                means[column] / unit,
                means["validation_macro_f1"],
                label=label,
                **line_style(index) | {"linestyle": DASHES[index % len(DASHES)]},
            )
    for axes, (column, title, _) in zip(all_axes, COSTS, strict=True):
        axes.set(xlabel=title + " in this training" * (column != "round"), ylabel="Validation macro-F1", label=column)
        axes.grid()
    all_axes[0].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure, "lower center", 4)
    return figure


def _means(results: pd.DataFrame, metric: str, spread: Spread) -> pd.DataFrame:
    means = means_over_seeds(results, metric)
    return means.assign(margin=means["sd"]) if spread == "sd" else means


def _with_intervals(axes: Axes, places: np.ndarray, rows: pd.DataFrame, label: str, index: int) -> None:
    style: dict[str, Any] = {"marker": "o", "markersize": 4, "elinewidth": 0.7} | line_style(index)
    axes.errorbar(places, rows["mean"], rows["margin"], label=label, **style)
