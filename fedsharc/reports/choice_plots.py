"""The plots of a study that chose a model. None of them shows test rows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedsharc.reports.figures import MUTED, embedded, line_style, panels
from fedsharc.reports.study_outcomes import FALSE_POSITIVE_RATES, CrossValidated, ModelChoice


@embedded
def curves(choice: ModelChoice) -> Figure:
    figure, (roc, *validation, learning) = panels(2 + bool(choice.curve_setting), 3.4)
    for index, (name, found) in enumerate(choice.candidates.items()):
        roc.plot(
            [0, *FALSE_POSITIVE_RATES], [0, *found.recall], label=f"{name}, {found.roc_auc:.3f}", **line_style(index)
        )
    roc.plot([0, 1], [0, 1], color=MUTED, linestyle=":")
    roc.set(title="ROC, the mean over the classes", xlabel="False-positive rate", ylabel="Recall")
    roc.legend(loc="lower right", fontsize="small")
    for axes in validation:
        values, scores = zip(*choice.validation_curve, strict=True)
        _two_scores(axes, range(len(values)), scores)
        axes.set_xticks(range(len(values)), list(map(str, values)))
        axes.set(title="Validation curve", xlabel=choice.curve_setting)
    _two_scores(learning, [found.training_rows for found in choice.learning_curve], choice.learning_curve)
    learning.set(title="Learning curve", xlabel="Training rows")
    learning.locator_params(axis="x", nbins=4)
    learning.legend(loc="lower right")
    return figure


def _two_scores(axes: Axes, places: Sequence[int], scores: Sequence[CrossValidated]) -> None:
    """The band runs from the worst fold to the best."""
    for index, part in enumerate(("held_out", "training")):
        folds, style = np.array([getattr(found, part) for found in scores]), line_style(index)
        axes.plot(places, folds.mean(axis=1), marker="o", markersize=4, label=part.replace("_", "-") + " rows", **style)
        axes.fill_between(places, folds.min(axis=1), folds.max(axis=1), color=style["color"], alpha=0.15, linewidth=0)
    axes.set(ylabel="Macro-F1")
    axes.grid(axis="y")
