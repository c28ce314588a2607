"""The look of every plot, and how a plot gets into a page."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

INK, ACCENT, MUTED = "#1f2933", "#1f6fb2", "#b8c2cc"
FOR, AGAINST = "#c0392b", ACCENT  # a class
# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444")
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # names are the user's text
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": "#e8ecf0",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "svg.hashsalt": "fedsharc",  # else the same plot gets new ids each time
}


def embedded(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Draw in the house style, and return the plot as a data URL for an <img>."""

    @wraps(draw)
    def embed(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*arguments, **keywords).savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return embed


def panels(columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with one row of axes."""
    figure = Figure(figsize=(10, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False, **options)[0])


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def heatmap(
    axes: Axes,
    values: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    norm: Normalize,
    label: Callable[[float], str] | None = None,
    colours: str = "Blues",
) -> Any:
    """Coloured cells with the first row on top. Cells are labelled where there is room."""
    mesh = axes.pcolormesh(values, cmap=colours, norm=norm, edgecolors="white", linewidth=0.5 * (len(rows) <= 60))
    every = -(-len(rows) // 60)
    axes.set_yticks(np.arange(len(rows))[::every] + 0.5, rows[::every], fontsize=9 if len(rows) <= 30 else 7.5)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.tick_params(axis="x", labelsize=9 if len(columns) <= 12 else 7)
    axes.set_ylim(len(rows), 0)
    axes.spines[:].set_visible(False)
    if label and len(rows) <= 50 and len(columns) <= 12:
        for (row, column), value in np.ndenumerate(values):
            is_dark = sum(mesh.to_rgba(value)[:3]) < 1.75
            colour = "white" if is_dark else INK
            axes.text(
                column + 0.5, row + 0.5, label(float(value)), ha="center", va="center", fontsize=7.5, color=colour
            )
    return mesh
