"""The plots of a run's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsharc.evaluation.metrics import held_class_f1
from fedsharc.evaluation.scores import Curves, Scores
from fedsharc.reports.figures import ACCENT, COSTS, INK, MUTED, embedded, heatmap, legend, line_style, panels, percent
from fedsharc.shared.results import Features, ModelResults, SiteResults, VoteResult


@embedded
def sites(results: Sequence[SiteResults], pooled: Scores) -> Figure:
    classes = list(results[0].training_rows)
    rows = np.array([list(site.training_rows.values()) for site in results])
    height = 1.3 + min(0.26 * len(results), 9) + 0.8 * (len(classes) > 12)
    figure, (held, scored) = panels(2, height, sharey=True, width_ratios=[3, 1])
    heatmap(held, rows, [site.name for site in results], classes, PowerNorm(0.5, 0), _count)
    held.set_title("Training rows")
    scored.barh(np.arange(len(results)) + 0.5, [site.macro_f1 or 0 for site in results], 0.65, color=ACCENT)
    scored.axvline(held_class_f1(np.array(pooled.confusion)), color=INK, linestyle="--", linewidth=1)
    scored.set(title="Held-class F1 (dashed: pooled)", xlim=(0, 1))
    scored.tick_params(axis="y", length=0)
    return figure


@embedded
def site_recall(results: Sequence[SiteResults], classes: Sequence[str]) -> Figure:
    values = [[*map(site.recall.get, classes), site.detection_rate, site.false_alarm_rate] for site in results]
    figure, (axes,) = panels(1, 1.5 + min(0.26 * len(results), 9) + 0.8 * (len(classes) > 12))
    names, columns = [site.name for site in results], [*classes, "Detection rate", "False alarms"]
    heatmap(axes, 100 * np.array(values, float), names, columns, Normalize(0, 100), percent)
    axes.axvline(len(classes), color=INK, linewidth=1)
    axes.set_title("Recall at each site, in percent")
    return figure


@embedded
def votes(vote: VoteResult, features: Features, by_sites: bool = True) -> Figure:
    names = [*features.voted, *(name for name in features.surveyed if name not in features.voted)]
    order = [features.surveyed.index(name) for name in names]
    figure, (shared, confirmed) = panels(2, 1.6 + 0.2 * len(names), sharey=True, width_ratios=[3, 1])
    classes = [name + "*" * (by_sites and not voters and not vote.by_frequency) for name, voters in vote.voters.items()]
    shares = 100 * np.array(list(vote.shares.values())).T[order]
    shown = [name + " (forced in)" * (name in features.kept) for name in names]
    heatmap(shared, shares, shown, classes, PowerNorm(0.6, 0), lambda share: f"{share:.0f}" * (share >= 0.5))
    shared.set_title(f"Share of each class's {'vote' if by_sites else 'distance from the others'}, in percent")
    confirmed.set_visible(by_sites)
    colours = [ACCENT if name in features.voted else MUTED for name in names]
    confirmed.barh(np.arange(len(names)) + 0.5, np.array(vote.confirmations)[order], 0.65, color=colours)
    confirmed.set(title="Sites that backed it", xlim=(0, max(*vote.confirmations, 1)))
    confirmed.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    confirmed.tick_params(axis="y", length=0)
    for axes in (shared, confirmed) if len(names) > len(features.voted) else ():
        axes.axhline(len(features.voted), color=INK, linewidth=1)
    return figure


@embedded
def learning(models: Sequence[ModelResults]) -> Figure:
    has_losses = models[0].rounds[0].validation_loss is not None
    figure, (loss, macro_f1, accuracy) = panels(3, 3.2, width_ratios=[has_losses or 0.001, 1, 1])
    for index, model in enumerate(models):
        style, rounds = line_style(index), [scores.round for scores in model.rounds]
        losses = np.array([(scores.validation_loss, scores.training_loss) for scores in model.rounds], float)
        loss.plot(rounds, losses[:, 0], **style)
        loss.plot(rounds, losses[:, 1], color=style["color"], linestyle=":")
        label = f"{len(model.features)} features"
        macro_f1.plot(
            rounds, np.array([scores.validation_macro_f1 for scores in model.rounds], float), label=label, **style
        )
        macro_f1.plot(model.rounds_kept, model.validation_macro_f1, "o", color=style["color"])
        accuracy.plot(rounds, np.array([scores.validation_accuracy for scores in model.rounds], float), **style)
    titles = ("Validation loss (dotted: training)", "Validation macro-F1 (dot: final)", "Validation accuracy")
    for axes, title in zip((loss, macro_f1, accuracy), titles, strict=True):
        axes.set(title=title, xlabel="Rounds done")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid()
    loss.set_visible(has_losses)
    legend(figure, "lower center", len(models))
    return figure


@embedded
def cost(models: Sequence[ModelResults]) -> Figure:
    figure, both = panels(2, 3.2)
    for axes, (column, label, unit) in zip(both, COSTS[1:], strict=True):
        for index, model in enumerate(models):
            points = np.array([(getattr(each, column), each.validation_macro_f1) for each in model.rounds], float)
            name = f"{len(model.features)} features" if axes is both[0] else None
            axes.plot(points[:, 0] / unit, points[:, 1], label=name, **line_style(index))
        axes.set(xlabel=label, ylabel="Validation macro-F1", label=column)
        axes.grid()
    legend(figure, "lower center", len(models))
    return figure


@embedded
def confusion(scores: Scores) -> Figure:
    classes, counts = list(scores.per_class), np.array(scores.confusion)
    figure, (raw, normalised) = panels(2, 2.2 + min(0.27 * len(classes), 4), sharey=True)
    heatmap(raw, counts, classes, classes, PowerNorm(0.5, 0), _count)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    heatmap(normalised, shares, classes, classes, Normalize(0, 100), lambda share: f"{share:.0f}" * (share >= 0.5))
    raw.set(title="Test rows", xlabel="Predicted", ylabel="True class")
    normalised.set(title="Percent of the true class", xlabel="Predicted")
    return figure


@embedded
def curves(found: Curves) -> Figure:
    columns = 8 if len(found.per_class) <= 8 else 5
    figure, (precision, roc, calibration) = panels(3, 3.5 + 0.2 * -(-len(found.per_class) // columns))
    for index, (name, curve) in enumerate(found.per_class.items()):
        recall, style = [0, *curve.recall], line_style(index)
        precision.plot(recall, [curve.precision[0], *curve.precision], drawstyle="steps-pre", label=name, **style)
        roc.plot([0, *curve.false_positive_rate], recall, **style)
    calibration.plot([0, 1], [0, 1], color=MUTED, linestyle="--")
    calibration.plot(found.calibration.confidence, found.calibration.accuracy, "o-", color=INK, markersize=4)
    precision.set(title="Precision against recall", xlabel="Recall", ylabel="Precision")
    roc.set(title="ROC", xlabel="False-positive rate", ylabel="Recall")
    calibration.set(title="Calibration", xlabel="Confidence", ylabel="Share correct")
    for axes in (precision, roc, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid()
    if found.per_class:
        legend(figure, "lower center", columns)
    return figure


@embedded
def importance(model: ModelResults, kept: Sequence[str]) -> Figure:
    """The features outside `kept` are greyed."""
    found = model.importance
    order = np.argsort(-np.array(found.overall), kind="stable")
    names = [model.features[index] for index in order]
    figure, (overall, absolute, signed) = panels(3, 2.1 + 0.2 * len(names), sharey=True, width_ratios=[2, 3, 3])
    colours = [ACCENT if name in kept else MUTED for name in names]
    overall.barh(np.arange(len(names)) + 0.5, np.array(found.overall)[order], 0.65, color=colours)
    overall.set(title="Overall", xlabel=f"Mean |SHAP|, in {found.unit}")
    overall.tick_params(axis="y", length=0)
    for axes, title, means, norm, palette in (
        (absolute, "Per class, absolute", found.absolute, Normalize(0), "Blues"),
        (signed, "Per class, signed", found.signed, CenteredNorm(), "RdBu_r"),
    ):
        values = np.array(list(means.values())).reshape(len(means), len(names)).T[order]
        mesh = heatmap(axes, values, names, list(means), norm, colours=palette)
        axes.figure.colorbar(mesh, ax=axes, shrink=0.6, aspect=30, pad=0.02).outline.set_visible(False)
        axes.set_title(title)
    return figure


def _count(rows: float) -> str:
    return f"{rows:,.0f}" * bool(rows)
