"""The look of every plot, and how a plot gets into a page and into files for a paper."""

import base64
import io
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font

from fedsharc.core.garbage import collected_rarely
from fedsharc.reports.fonts import latin_font

INK, ACCENT, MUTED = "#1f2933", "#1f6fb2", "#b8c2cc"
FOR, AGAINST = "#c0392b", ACCENT  # a class
# What a score is drawn against: its column among the rounds, its label and its unit.
COSTS = (
    ("round", "Rounds done", 1),
    ("bytes_per_site", "MB sent and received by a site", 1e6),
    ("seconds", "Seconds", 1),
)
# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444")
DASHES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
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


_COLUMN_INCHES = 3.5  # of a two-column paper
_COLUMN_LETTERS = 26  # of a row's name, which must leave room for the plot
_COLUMN_STYLE: dict[Any, Any] = _STYLE | {"font.size": 7, "axes.titlesize": 8, "lines.linewidth": 1.1}
_COLUMN_STYLE["pdf.fonttype"] = 42  # publishers refuse the default Type 3 fonts
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

_drawn = ContextVar[list[tuple[str, Callable[[], Figure]]] | None]("drawn", default=None)
_column_panels = ContextVar[list[Axes] | None]("column_panels", default=None)


def embedded(draw: Callable[..., Figure]) -> Callable[..., str]:
    """Draw in the house style, and return the plot as a data URL for an <img>. `name` is for its files."""

    @wraps(draw)
    def embed(*arguments: Any, name: str = "") -> str:
        if (drawn := _drawn.get()) is not None:
            drawn.append((name or draw.__name__, partial(draw, *arguments)))
        svg = io.BytesIO()

        def render() -> None:
            svg.truncate(svg.seek(0))
            _laid_out(draw(*arguments)).savefig(svg, format="svg", metadata=_UNDATED["svg"])

        _in_any_script(render, _STYLE)
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return embed


@contextmanager
def figures_saved(folder: Path | None, caveat: str) -> Iterator[None]:
    """Afterwards, each panel of the plots embedded meanwhile is drawn again at column width, as PDF and SVG."""
    drawn, names = list[tuple[str, Callable[[], Figure]]](), Counter[str]()
    with _set(_drawn, drawn):
        yield
    if not folder:
        return
    shutil.rmtree(folder, ignore_errors=True)  # of an earlier report
    folder.mkdir()
    for name, draw in drawn:
        names[name] += 1
        stem = name + f" {names[name]}" * (names[name] > 1)
        _in_any_script(
            partial(_save_panels, draw, folder, stem, caveat),
            _COLUMN_STYLE | {"font.family": [latin_font(), "DejaVu Sans"]},
        )


@collected_rarely()
def _in_any_script(render: Callable[[], None], style: dict[Any, Any]) -> None:
    """Where names have letters that the usual font lacks, it renders again with the installed fonts that have them.

    An SVG then keeps its text as text, so that it is legible wherever the reader has such a font.
    """
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        render()
    for other in (each for each in caught if not re.match("Glyph|Matplotlib currently", str(each.message))):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    if lacking := {int(code) for each in caught for code in re.findall(r"^Glyph (\d+)", str(each.message))}:
        families = ["DejaVu Sans"]
        for font in fontManager.ttflist:
            if (
                lacking
                and "Last Resort" not in font.name
                and (found := lacking & get_font(font.fname).get_charmap().keys())
            ):
                families, lacking = [*families, font.name], lacking - found
        fonts: dict[Any, Any] = {"font.family": [*families, "sans-serif"], "svg.fonttype": "none"}
        with matplotlib.rc_context(style | fonts), warnings.catch_warnings(action="ignore"):
            render()


def _save_panels(draw: Callable[[], Figure], folder: Path, name: str, caveat: str) -> None:
    with _set(_column_panels, all_axes := list[Axes]()):
        draw()
    for axes in filter(Axes.get_visible, all_axes):
        title = (str(axes.get_label()) or axes.get_title("left").partition("(")[0]) * (len(all_axes) > 1)
        _save(axes, folder / "-".join(re.findall(r"[a-z0-9]+", f"{name} {title}".lower())), caveat)


@contextmanager
def _set(variable: ContextVar, value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _save(axes: Axes, stem: Path, caveat: str) -> None:
    figure = axes.figure
    assert isinstance(figure, Figure)
    # Beside long labels the axes are narrow, and a title that starts with them would leave the page.
    figure.suptitle("\n".join(filter(None, [axes.get_title("left"), caveat.strip()])), fontsize=8)
    axes.set_title("")
    _laid_out(figure)
    for suffix, metadata in _UNDATED.items():
        figure.savefig(f"{stem}.{suffix}", metadata=metadata)


def _laid_out(figure: Figure) -> Figure:
    """Once and for all. Left to itself, `savefig` would draw the figure twice for each file."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if not axis.get_label_text()):
        axis.set_label_coords(0, 0)  # or each drawing measures all its ticks, to place a label that is not there
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def panels(columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with one row of axes. For a paper, each is a figure of its own."""
    if (all_axes := _column_panels.get()) is None:
        figure = Figure(figsize=(10, height), layout="constrained")
        return figure, list(figure.subplots(1, columns, squeeze=False, **options)[0])
    figures = [Figure(figsize=(_COLUMN_INCHES, 0.4 + 0.6 * height), layout="constrained") for _ in range(columns)]
    for figure in figures:
        all_axes.append(figure.add_subplot(sharey=all_axes[0] if all_axes and options.get("sharey") else None))
    return figures[0], all_axes


def legend(figure: Figure, place: str, columns: int = 1) -> None:
    """Outside the axes. For a paper, it goes under each of them that has lines in those colours."""
    if not (all_axes := _column_panels.get()):
        figure.legend(loc=f"outside {place}", ncols=columns)  # type: ignore[call-overload]
        return
    handles, labels = next(found for axes in all_axes if (found := axes.get_legend_handles_labels())[0])
    columns = int(np.clip(62 // (max(map(len, labels)) + 8), 1, 4))
    for own in (axes.figure for axes in all_axes if INK not in [line.get_color() for line in axes.lines]):
        assert isinstance(own, Figure)
        own.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, fontsize=6.5)
        own.set_figheight(own.get_figheight() + 0.13 * -(-len(labels) // columns))


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": DASHES[index // len(_COLOURS) % len(DASHES)]}


def percent(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0f}"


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
    if _column_panels.get() is not None:
        rows = [
            name if len(name) <= _COLUMN_LETTERS else f"{name[: _COLUMN_LETTERS - 9]}\N{HORIZONTAL ELLIPSIS}{name[-8:]}"
            for name in rows
        ]
    mesh = axes.pcolormesh(values, cmap=colours, norm=norm, edgecolors="white", linewidth=0.5 * (len(rows) <= 60))
    every, size = -(-len(rows) // 60), matplotlib.rcParams["font.size"]
    axes.set_yticks(
        np.arange(len(rows))[::every] + 0.5, rows[::every], fontsize=size * (1 if len(rows) <= 30 else 0.83)
    )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.tick_params(axis="x", labelsize=size * (1 if len(columns) <= 12 else 0.78))
    axes.set_ylim(len(rows), 0)
    axes.spines[:].set_visible(False)
    if label and len(rows) <= 50 and len(columns) <= 12:
        for (row, column), value in np.ndenumerate(values):
            is_dark = sum(mesh.to_rgba(value)[:3]) < 1.75
            colour = "white" if is_dark else INK
            axes.text(
                column + 0.5,
                row + 0.5,
                label(float(value)),
                ha="center",
                va="center",
                fontsize=0.8 * size,
                color=colour,
                in_layout=False,
            )
    return mesh
