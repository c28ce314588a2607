"""A study's tables: means over seeds with their spread, paired tests, and LaTeX."""

import warnings
from collections.abc import Sequence
from typing import get_args

import numpy as np
import pandas as pd
from scipy.stats import t, ttest_1samp, wilcoxon

from fedsharc.core.errors import InputError
from fedsharc.reports.study_outcomes import Spread
from fedsharc.shared.results import made_up

SPREADS = {"interval": "95% t interval", "sd": "standard deviation"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
    # A bracket or a star that opens a row would be read as an argument of the line break before it.
    | {"[": "{[}", "*": "{*}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_TITLES = {
    "macro_f1": "macro-F1",
    "false_alarm_rate": "false-alarm rate",
    "roc_auc": "ROC AUC",
    "mcc": "MCC",
    "weighted_f1": "weighted F1",
    "one_row_ms": "milliseconds a row",
    "membership_auc": "membership AUC",
}
_COMPARED = ("metric", "method", "reference", "skew", "seeds", "difference", "margin", "p_value", "p_wilcoxon")


def caveat_of(results: pd.DataFrame) -> str:
    return made_up(results["synthetic"].any(), results["injected"].any())


def metric_title(metric: str) -> str:
    title = _TITLES.get(metric) or metric.replace("_", " ")
    return title[:1].upper() + title[1:]


def _by_seed(results: pd.DataFrame, column: str) -> pd.Series:
    """The sites of one seed are averaged first, since they are not independent trials."""
    if column not in results:
        numeric = results.select_dtypes("number").columns.drop("seed")
        raise InputError(f"metric: the results have no column {column}. Choose from {', '.join(numeric)}.")
    try:
        values = results[column].astype(float)
    except ValueError as error:
        raise InputError(f"metric: {column} holds no numbers. Choose another column.") from error
    return values.groupby([results[name] for name in ("method", "skew", "seed")], sort=False).mean()


def means_over_seeds(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each method and skew: `mean`, `sd`, `margin` (half the 95% t interval; NaN for one seed) and `seeds`."""
    groups = _by_seed(results, column).groupby(["method", "skew"], sort=False)
    seeds = groups.count()
    margin = t.ppf(0.975, np.maximum(seeds - 1, 1)) * groups.sem()
    return pd.DataFrame({"mean": groups.mean(), "sd": groups.std(), "margin": margin, "seeds": seeds})


def paired_tests(results: pd.DataFrame, column: str, reference: str = "") -> pd.DataFrame:
    """Runs of one seed have the same split and partition, so they pair. A pooled method counts under every skew."""
    groups = _by_seed(results, column).groupby(["method", "skew"], sort=False)
    scores = {key: own.droplevel(["method", "skew"]) for key, own in groups}
    methods = list(results["method"].unique())
    if (reference := reference or methods[0]) not in methods:
        raise InputError(f"reference: no method is called {reference}. Choose from {'; '.join(methods)}.")
    rows = []
    for skew in [skew for skew in results["skew"].unique() if skew] or [""]:
        found = {method: scores.get((method, skew), scores.get((method, ""))) for method in methods}
        for method, own in found.items() if found[reference] is not None else ():
            if method != reference and own is not None and len(differences := (own - found[reference]).dropna()):
                rows.append((column, method, reference, skew, len(differences), *_test(differences.to_numpy())))
    table = pd.DataFrame(rows, columns=_COMPARED)
    table.insert(len(_COMPARED) - 1, "p_holm", table["p_value"].groupby(table["skew"]).transform(_holm))
    return table


def _test(differences: np.ndarray) -> tuple[float, float, float, float]:
    """Their mean, half its 95% interval, and the two tests' p-values."""
    if len(differences) < 2:
        return differences.mean(), np.nan, np.nan, np.nan
    if not differences.any():
        return 0, 0, 1, 1
    with warnings.catch_warnings(action="ignore"):  # of equal differences
        test = ttest_1samp(differences, 0)
        low, high = test.confidence_interval()
        return differences.mean(), (high - low) / 2, test.pvalue, wilcoxon(differences).pvalue


def _holm(p_values: pd.Series) -> pd.Series:
    rising = p_values.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def format_mean(row: pd.Series, spread: Spread = "interval", plus_minus: str = "\N{PLUS-MINUS SIGN}") -> str:
    mean, width = row["mean"], row["sd" if spread == "sd" else "margin"]
    if np.isnan(mean):
        return ""
    form = ",.0f" if abs(mean) >= 100 else ".1f" if abs(mean) >= 10 else ".3f"
    return format(mean, form) + ("" if np.isnan(width) else f" {plus_minus} {width:{form}}")


def method_by_skew(
    results: pd.DataFrame, column: str, spread: Spread = "interval", plus_minus: str = "\N{PLUS-MINUS SIGN}"
) -> pd.DataFrame:
    """Formatted cells in the study's order. A pooled method has the one column "", and * marks fewer seeds."""
    means = means_over_seeds(results, column)
    marks = means["seeds"].between(1, results["seed"].nunique() - 1).map({True: "*", False: ""})
    cells = (means.apply(format_mean, axis=1, spread=spread, plus_minus=plus_minus) + marks).unstack()
    return cells.reindex(index=results["method"].unique(), columns=results["skew"].unique()).fillna("")


def recipes_of(results: pd.DataFrame) -> pd.Series:
    """By method. Empty for trees, which have none."""
    recipes = results.get("recipe", pd.Series("", results.index)).fillna("")
    return recipes.groupby(results["method"], sort=False).agg(lambda own: " or ".join(own.unique()))


def latex_table(results: pd.DataFrame, metrics: Sequence[str] = ("macro_f1",), spread: Spread = "interval") -> str:
    """By method, metric and skew. It needs the booktabs package."""

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    if spread not in get_args(Spread):
        raise InputError(f'spread: should be "interval" or "sd", not {spread!r}.')
    tables = [method_by_skew(results, metric, spread, r"$\pm$") for metric in metrics]
    if "" in tables[0] and len(tables[0].columns) > 1:
        # A pooled method has no skew, and stands under each.
        tables = [table.drop(columns="").add(table[""], axis=0) for table in tables]
    cells = pd.concat(tables, axis=1)
    titles, skews = [metric_title(metric).translate(_ESCAPES) for metric in metrics], len(tables[0].columns)
    names = recipes_of(results).replace(r"(.+)", r" (\1)", regex=True)
    names = names.index + (names if names[names != ""].nunique() > 1 else "")
    seeds = results["seed"].nunique()
    short = " Cells marked * have fewer." * any(cell.endswith("*") for cell in cells.to_numpy().flat)
    caption = f"{', '.join(map(metric_title, metrics))}{caveat_of(results)}: "
    caption += f"mean and {SPREADS[spread]} over {seeds} seed{'s' * (seeds > 1)}."
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption.translate(_ESCAPES)}{short}}}",
        rf"\begin{{tabular}}{{l{'r' * len(cells.columns)}}}",
        r"\toprule",
        *[line("", *(rf"\multicolumn{{{skews}}}{{c}}{{{title}}}" for title in titles))] * (len(metrics) > 1),
        line("Method", *((skew or "Pooled").translate(_ESCAPES) for skew in cells.columns)),
        r"\midrule",
        *(line(name.translate(_ESCAPES), *row) for name, row in zip(names, cells.to_numpy(), strict=True)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
