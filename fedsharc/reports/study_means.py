"""Means over seeds, with their intervals."""

import numpy as np
import pandas as pd
from scipy.stats import t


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
