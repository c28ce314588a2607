"""What drives the predictions on a sample of a file's rows."""

import numpy as np
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from scipy.stats import rankdata

from fedsharc.reports.explained import Explained, format_number
from fedsharc.reports.figures import INK, MUTED, embedded, heatmap, panels

_SHOWN = 8
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", ["#1e88e5", "#8e44ad", "#ff1744"])
_HEATMAP_FEATURES = 20


@embedded
def beeswarm(found: Explained, name: str) -> Figure:
    """A dot for each row that was given this class. Its colour is its value's rank in the whole sample."""
    own = found.predicted == found.classes.index(name)
    order = np.argsort(np.abs(found.shap[own]).mean(axis=0))[-_SHOWN:]
    ranks = (rankdata(found.values, axis=0, nan_policy="omit") - 0.5) / len(found.values)
    figure, (axes,) = panels(1, 0.7 + 0.28 * len(order))
    step, labels = max(np.ptp(found.shap[own][:, order]), 1e-9) / 120, []
    for place, index in enumerate(order):
        shap, values = found.shap[own, index], found.values[own, index]
        has_size = np.isfinite(values) & (found.features[index] not in found.categorical)
        heights = place + _swarm(np.round(shap / step))
        axes.scatter(shap[~has_size], heights[~has_size], 12, MUTED, linewidth=0)
        colours = ranks[own, index][has_size]
        dots = axes.scatter(
            shap[has_size], heights[has_size], 12, colours, cmap=_LOW_TO_HIGH, vmin=0, vmax=1, linewidth=0
        )
        median = f", median {format_number(np.median(values[has_size]))}" if has_size.any() else ""
        labels.append(found.described(index) + median)
    axes.set_yticks(range(len(order)), labels)
    axes.axvline(0, color=MUTED, linewidth=0.8, zorder=0)
    axes.set(xlabel=f"What it adds to the probability of {name}", ylim=(-0.6, len(order) - 0.4))
    figure.colorbar(dots, aspect=30, pad=0.01).set_ticks([0, 1], labels=["low", "high"])
    return figure


@embedded
def shap_heatmap(found: Explained) -> Figure:
    """A column for each row, by class and then in the input's order."""
    order = np.argsort(-np.abs(found.shap).mean(axis=0))[:_HEATMAP_FEATURES]
    figure, (axes,) = panels(1, 1.2 + 0.22 * len(order))
    norm = CenteredNorm(halfrange=max(np.quantile(np.abs(found.shap), 0.99), 1e-6))
    image = axes.imshow(found.shap[:, order].T, cmap="RdBu_r", norm=norm, aspect="auto", interpolation="nearest")
    labels, starts, counts = np.unique(found.predicted, return_index=True, return_counts=True)
    axes.vlines(starts[1:] - 0.5, -0.5, len(order) - 0.5, INK, linewidth=0.6)
    names = [
        found.classes[label] if count > len(found.predicted) / 60 else ""
        for label, count in zip(labels, counts, strict=True)
    ]
    axes.set_xticks(starts + (counts - 1) / 2, names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(order)), list(map(found.described, order)))
    figure.colorbar(image, aspect=40, pad=0.01, label="Adds to the predicted class")
    return figure


@embedded
def gate(found: Explained) -> Figure:
    assert found.gate is not None
    labels, width = np.unique(found.predicted), found.features_per_position
    means = np.array([found.gate[found.predicted == label].mean(axis=0) for label in labels]).T
    groups = [found.features[start : start + width] for start in range(0, len(found.features), width)]
    names = [",\n".join(", ".join(group[start : start + 4]) for start in range(0, len(group), 4)) for group in groups]
    figure, (axes,) = panels(1, 1 + 0.45 * len(groups))
    heatmap(axes, means, names, [found.classes[label] for label in labels], Normalize(0, 1), "{:.2f}".format)
    return figure


def _swarm(columns: np.ndarray) -> np.ndarray:
    """Offsets that stack the dots of one column on either side of their line."""
    turns = rankdata(columns, "ordinal") - rankdata(columns, "min")
    return (turns + 1) // 2 * (-1) ** turns * 0.38 / max((turns.max() + 1) // 2, 4)
