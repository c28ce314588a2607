"""A finished study, as its user gets it, and the files that hold it."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedsharc.data.writers import write_csv
from fedsharc.reports.figures import figures_saved
from fedsharc.reports.pages import render_study_report
from fedsharc.reports.study_outcomes import ModelChoice, Spread
from fedsharc.reports.study_tables import caveat_of, latex_table, means_over_seeds, paired_tests
from fedsharc.server.run_folder import FIGURES, REPORT
from fedsharc.simulations.studies.plan import Plan


@dataclass(frozen=True, repr=False)
class Study:
    """A finished study in its folder `path`. `results`, `rounds`, `personal` and `unseen` are its CSV files' tables.

    `failures` says why runs failed, which the tables then lack. `skipped` counts the runs that were done already.

    >>> found.results[["method", "seed", "macro_f1"]]
    """

    path: Path
    results: pd.DataFrame
    rounds: pd.DataFrame
    personal: pd.DataFrame
    unseen: pd.DataFrame
    failures: list[str]
    skipped: int
    choice: ModelChoice | None

    @property
    def report(self) -> Path:
        """Where `report.html` is.

        >>> found.report.exists()
        """
        return self.path / REPORT

    def means(self, metric: str = "macro_f1") -> pd.DataFrame:
        """For each method and skew: `mean`, `sd`, `margin` (half the 95% t interval) and `seeds`.

        `metric` is any column of numbers in `results`. Raises InputError for another.

        >>> found.means("detection_rate")
        """
        return means_over_seeds(self.results, metric)

    def compare(self, metric: str = "macro_f1", reference: str = "") -> pd.DataFrame:
        """Each method less the `reference`, by default the first, with tests that pair the seeds.

        `p_value` is the paired t-test's, `p_holm` is corrected for all the lines of a skew, and `p_wilcoxon` is the
        signed-rank test's, which cannot fall under 0.05 with fewer than six seeds.

        >>> found.compare("accuracy")
        """
        return paired_tests(self.results, metric, reference)

    def latex(self, *metrics: str, spread: Spread = "interval") -> str:
        """A table of these metrics, by default macro-F1, for each method and skew. `spread` is "interval" or "sd".

        >>> print(found.latex("macro_f1", "false_alarm_rate", spread="sd"))
        """
        return latex_table(self.results, metrics or ("macro_f1",), spread)

    def __repr__(self) -> str:
        failed = f", {len(self.failures)} failed" * bool(self.failures)
        return f"Study({str(self.path)!r}, {self.results['folder'].nunique()} runs{caveat_of(self.results)}{failed})"


def write_results(found: Study, plan: Plan) -> None:
    tables = {name: getattr(found, name) for name in ("results", "rounds", "personal", "unseen")}
    for name, table in tables.items():
        write_csv(table, found.path / f"{name}.csv")
    # Its runs may all have failed.
    reference = plan.reference if plan.reference in set(found.results["method"]) else ""
    compared = pd.concat([found.compare(metric, reference) for metric in plan.metrics], ignore_index=True)
    write_csv(compared, found.path / "comparisons.csv")
    (found.path / "table.tex").write_text(found.latex(*plan.metrics, spread=plan.spread), encoding="utf-8")
    with figures_saved(found.path / FIGURES, caveat_of(found.results)):
        page = render_study_report(
            plan.title,
            **tables,
            compared=compared,
            metrics=plan.metrics,
            spread=plan.spread,
            failures=found.failures,
            choice=found.choice,
        )
        found.report.write_text(page, encoding="utf-8")
