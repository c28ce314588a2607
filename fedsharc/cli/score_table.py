"""The table that ends a run."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from fedsharc.cli.console import number_table, output

if TYPE_CHECKING:
    from fedsharc.shared.results import Summary


def print_closing_table(summary: "Summary", report: Path) -> None:
    origin = summary.data.origin
    rows = f"{'synthetic ' * origin.synthetic}test rows{' with injected attacks' * origin.injected}"
    title = f"\n{'Scores' if summary.privacy.epsilon is None else 'Noised scores'} on {summary.scores.rows:,} {rows}"
    table = number_table(
        "", "Macro-F1", "Accuracy", "Detected", "False alarms", "Validation F1", title=title, title_justify="left"
    )
    for model in summary.models:
        rates = model.scores.detection_rate, model.scores.false_alarm_rate
        table.add_row(
            f"{len(model.features)} features{', delivered' * model.delivered}",
            f"{model.scores.macro_f1:.4f}",
            f"{model.scores.accuracy:.4f}",
            *("-" if rate is None else f"{rate:.2%}" for rate in rates),
            f"{model.validation_macro_f1:.4f}",
            style="bold" if model.delivered else "",
        )
    output.print(table)
    lines = [""]
    if summary.privacy.epsilon is not None and (interval := summary.scores.intervals.get("macro_f1")):
        lines.append(
            f"95% interval of the delivered model's macro-F1, noise included: {interval[0]:.3f} to {interval[1]:.3f}"
        )
    if (worst := summary.worst_site) and len(summary.site_names) > 1:
        lines.append(f"Worst site: {worst.name}, held-class F1 {worst.macro_f1:.4f}")
    for field, title in {
        "held_class_f1": "Mean held-class F1",
        "unseen_recall": "Recall of attacks unseen at a site",
    }.items():
        known = [(each.model, value) for each in summary.personal if (value := getattr(each, field)) is not None]
        means = [f"{name} {fmean(value for own, value in known if own == name):.4f}" for name in dict(known)]
        lines += [f"{title}: {', '.join(means)}"] * bool(means)
    lines += [f"Note: {notice}" for notice in summary.notices]
    lines.append(f"{summary.exchanges} exchanges in {summary.seconds['total']:.0f} s. Report: {report}")
    output.print("\n".join(lines), soft_wrap=True)
