"""A study's main table, for a paper."""

import pandas as pd

from fedsharc.reports.study_means import method_by_skew

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
    # A bracket or a star that opens a row would be read as an argument of the line break before it.
    | {"[": "{[}", "*": "{*}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def latex_table(results: pd.DataFrame) -> str:
    """Macro-F1 by method and skew. It needs the booktabs package."""
    cells = method_by_skew(results, "macro_f1", r"$\pm$")
    rows = [" & ".join([method.translate(_ESCAPES), *row]) + r" \\" for method, row in cells.iterrows()]
    header = " & ".join(["Method", *((skew or "Pooled").translate(_ESCAPES) for skew in cells.columns)]) + r" \\"
    synthetic = " on synthetic traffic" * bool(results["synthetic"].any())
    seeds = results["seed"].nunique()
    short = " Cells marked * have fewer." * any(cell.endswith("*") for cell in cells.to_numpy().flat)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{Test macro-F1{synthetic}: mean and 95\% interval over {seeds} seed(s).{short}}}",
        rf"\begin{{tabular}}{{l{'r' * len(cells.columns)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
