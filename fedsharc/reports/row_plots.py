"""Why one row got its class."""

import numpy as np
from matplotlib.figure import Figure

from fedsharc.reports.explained import Explained, ExplainedRow, format_number
from fedsharc.reports.figures import AGAINST, FOR, INK, MUTED, embedded, line_style, panels

_SHOWN = 10
_CLASSES_SHOWN = 5


@embedded
def waterfall(found: Explained, row: ExplainedRow) -> Figure:
    shap, base = row.shap[:, row.predicted], found.base_values[row.predicted]
    steps, names = _largest(found, row, shap[:, None], np.abs(shap))
    steps, places = steps[:, 0], np.arange(len(steps))
    ends = base + steps.cumsum()
    figure, (axes,) = panels(1, 0.8 + 0.26 * len(steps))
    bars = axes.barh(places, steps, 0.7, ends - steps, color=np.where(steps > 0, FOR, AGAINST))
    axes.bar_label(bars, [f"{step:+.3f}" for step in steps], padding=3, fontsize=8)
    axes.vlines(ends[:-1], places[:-1], places[1:], MUTED, linewidth=0.7, zorder=0)
    for value, name in ((base, "base"), (ends[-1], "this row")):
        axes.axvline(value, color=MUTED, linestyle="--", linewidth=0.8, zorder=0)
        axes.text(value, len(steps) - 0.3, f"{name} {value:.3f}", ha="center", va="bottom", fontsize=8)
    axes.set_yticks(places, names)
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    axes.set(xlabel=f"Probability of {found.classes[row.predicted]}", ylim=(-0.6, len(steps) - 0.4))
    return figure


@embedded
def force(found: Explained, row: ExplainedRow) -> Figure:
    """The pushes up meet the pushes down at the row's probability, the largest innermost."""
    shap, result = row.shap[:, row.predicted], row.probabilities[row.predicted]
    figure, (axes,) = panels(1, 1.35)
    for sign, colour in ((1, FOR), (-1, AGAINST)):
        order = [index for index in np.argsort(-sign * shap) if sign * shap[index] > 0]
        starts = result - np.cumsum(shap[order])
        axes.barh(0, shap[order], 0.5, starts, color=colour, edgecolor="white", linewidth=1)
        for index, start in zip(order, starts, strict=True):
            name, cell = found.features[index], row.cells[index]
            if abs(shap[index]) / np.abs(shap).sum() > 0.007 * max(len(name), len(cell), 5):
                axes.text(
                    start + shap[index] / 2, -0.32, f"{name}\n{cell}", ha="center", va="top", fontsize=8, color=colour
                )
    axes.vlines([found.base_values[row.predicted], result], -0.25, 0.4, INK, linewidth=0.8)
    axes.text(found.base_values[row.predicted], 0.42, "base", ha="center", va="bottom", fontsize=8)
    axes.text(result, 0.42, f"{result:.3f}", ha="center", va="bottom", fontweight="bold")
    axes.set(ylim=(-1.05, 0.8), yticks=[])
    axes.spines["left"].set_visible(False)
    return figure


@embedded
def decision(found: Explained, row: ExplainedRow) -> Figure:
    labels = np.argsort(-row.probabilities)[:_CLASSES_SHOWN]
    steps, names = _largest(found, row, row.shap[:, labels], np.abs(row.shap[:, labels]).sum(axis=1))
    paths = np.vstack([found.base_values[labels], steps]).cumsum(axis=0)
    figure, (axes,) = panels(1, 0.8 + 0.24 * len(steps))
    for place, (path, label) in enumerate(zip(paths.T, labels, strict=True)):
        name, width = f"{found.classes[label]} {row.probabilities[label]:.2f}", 2.4 if label == row.predicted else 1.1
        axes.plot(path, np.arange(len(path)) - 0.5, label=name, linewidth=width, **line_style(place))
    axes.set_yticks(range(len(steps)), names)
    axes.set(xlabel="Probability", ylim=(-0.5, len(steps) - 0.5))
    axes.grid(axis="x")
    figure.legend(loc="outside right upper")
    return figure


@embedded
def lime(found: Explained, row: ExplainedRow) -> Figure:
    order = np.argsort(np.abs(row.lime.weights))[-_SHOWN:]
    weights = row.lime.weights[order]
    figure, (axes,) = panels(1, 0.7 + 0.24 * len(order))
    axes.barh(range(len(order)), weights, 0.7, color=np.where(weights > 0, FOR, AGAINST))
    axes.set_yticks(range(len(order)), [f"{found.described(index)} {_condition(found, row, index)}" for index in order])
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.set(xlabel=f"Change in the probability of {found.classes[row.predicted]}")
    return figure


def _largest(found: Explained, row: ExplainedRow, shap: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The sum of the lesser features, and then the largest from the least up, with their names."""
    order = np.argsort(size)
    rest, shown = order[:-_SHOWN], order[-_SHOWN:]
    names = [f"{found.described(index)} = {row.cells[index]}" for index in shown]
    if not len(rest):
        return shap[shown], names
    return np.vstack([shap[rest].sum(axis=0), shap[shown]]), [f"{len(rest)} more", *names]


def _condition(found: Explained, row: ExplainedRow, index: int) -> str:
    low, high = row.lime.low[index], row.lime.high[index]
    if found.features[index] in found.categorical or row.cells[index] == "missing":
        return f"is {row.cells[index]}"
    limits = {"above": low, "up to": high}
    return ", ".join(f"{word} {format_number(limit)}" for word, limit in limits.items() if np.isfinite(limit))
