"""A study's tables: means over seeds with their intervals, as text and for LaTeX."""

import numpy as np
import pandas as pd
from scipy.stats import t

from fedsharc.shared.results import made_up

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
    # A bracket or a star that opens a row would be read as an argument of the line break before it.
    | {"[": "{[}", "*": "{*}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def caveat_of(results: pd.DataFrame) -> str:
    return made_up(results["synthetic"].any(), results["injected"].any())


def means_over_seeds(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each method and skew: `mean`, `margin` (half the 95% t interval; NaN for one seed) and `seeds`.

    The sites of one seed are averaged first, since they are not independent trials.
    """
    by_seed = results[column].astype(float).groupby([results[name] for name in ("method", "skew", "seed")], sort=False)
    groups = by_seed.mean().groupby(["method", "skew"], sort=False)
    seeds = groups.count()
    margin = t.ppf(0.975, np.maximum(seeds - 1, 1)) * groups.sem()
    return pd.DataFrame({"mean": groups.mean(), "margin": margin, "seeds": seeds})


def format_interval(row: pd.Series, plus_minus: str = "\N{PLUS-MINUS SIGN}") -> str:
    if np.isnan(row["mean"]):
        return ""
    return f"{row['mean']:.3f}" + ("" if np.isnan(row["margin"]) else f" {plus_minus} {row['margin']:.3f}")


def method_by_skew(results: pd.DataFrame, column: str, plus_minus: str = "\N{PLUS-MINUS SIGN}") -> pd.DataFrame:
    """Formatted cells in the study's order. A pooled method has the one column "", and * marks fewer seeds."""
    means = means_over_seeds(results, column)
    marks = (means["seeds"] < results["seed"].nunique()).map({True: "*", False: ""})
    cells = (means.apply(format_interval, axis=1, plus_minus=plus_minus) + marks).unstack()
    return cells.reindex(index=results["method"].unique(), columns=results["skew"].unique()).fillna("")


def latex_table(results: pd.DataFrame) -> str:
    """Macro-F1 by method and skew. It needs the booktabs package."""
    cells = method_by_skew(results, "macro_f1", r"$\pm$")
    rows = [" & ".join([method.translate(_ESCAPES), *row]) + r" \\" for method, row in cells.iterrows()]
    header = " & ".join(["Method", *((skew or "Pooled").translate(_ESCAPES) for skew in cells.columns)]) + r" \\"
    seeds = results["seed"].nunique()
    short = " Cells marked * have fewer." * any(cell.endswith("*") for cell in cells.to_numpy().flat)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{Test macro-F1{caveat_of(results)}: mean and 95\% interval over {seeds} seed(s).{short}}}",
        rf"\begin{{tabular}}{{l{'r' * len(cells.columns)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
