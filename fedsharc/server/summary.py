"""Gathers a run's results, and names whatever would make its scores mislead."""

from collections.abc import Collection, Iterator
from statistics import fmean

from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.version import __version__
from fedsharc.data.split import PARTS
from fedsharc.evaluation.scores import Scores
from fedsharc.features.histograms import MISSING
from fedsharc.server.stages.evaluation import Evaluation
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import Survey
from fedsharc.shared.results import INJECTED, Data, Features, Origin, Privacy, Summary, VoteResult
from fedsharc.shared.settings import Settings


def summarise(
    state: RunState, origin: Origin, vote: VoteResult | None, evaluation: Evaluation, privacy: Privacy, started: float
) -> Summary:
    history, survey, settings = state.federation.history, state.survey, state.settings
    delivered = next(model for model in evaluation.models if model.delivered)
    held = [index for index, rows in enumerate(survey.rows.sum(axis=0)) if rows]
    data = Data(
        layout=survey.layout.name,
        caveat=survey.layout.caveat,
        origin=origin,
        rows={
            part: {survey.task_classes[index]: rows[index] for index in held}
            for part, rows in zip(PARTS, survey.rows, strict=True)
        },
        set_aside={name: rows for name, rows in zip(survey.classes, survey.set_aside, strict=True) if rows},
        missing_values=survey.counted.counts[:, :, MISSING].sum(),
    )
    scored_sites = [site for site in evaluation.sites if site.macro_f1 is not None]
    return Summary(
        version=__version__,
        scores=delivered.scores,
        features=Features(
            surveyed=list(survey.features),
            voted=evaluation.models[0].features,
            final=delivered.features,
            dropped=origin.dropped | survey.useless,
            kept=list(settings.keep),
            struck=list(settings.strike),
        ),
        exchanges=history.exchanges,
        seconds=history.seconds | {"total": history.clock() - started},
        bytes_per_site={"sent": max(history.bytes_sent.values()), "received": max(history.bytes_received.values())},
        stage_starts=history.stage_starts,
        bytes_by_stage=history.bytes_by_stage,
        privacy=privacy,
        notices=[
            *_on_privacy(privacy),
            *_on_expert(settings),
            *_on_rows(data, survey),
            *_on_hidden_classes(survey, delivered.scores),
            *_on_classes(data, delivered.scores, survey.hidden, evaluation.delivered.classes),
            *history.notices,
        ],
        hardware=sorted({str(info.hardware) for info in survey.site_infos}),
        data=data,
        attendance=history.attendance,
        sites=evaluation.sites,
        worst_site=min(scored_sites, key=lambda site: site.macro_f1 or 0, default=None),
        vote=vote,
        models=evaluation.models,
    )


def _on_privacy(privacy: Privacy) -> Iterator[str]:
    if privacy.masked and privacy.single_updates:
        yield "Secure aggregation did not cover the training: the strategy read each site's own updates."
    if privacy.epsilon is not None:
        yield (
            f"Every count and score is noised: each site spent an epsilon of {privacy.epsilon:.3g} for {privacy.unit}, "
            f"at a delta of {privacy.delta:g}."
        )
    if shared := privacy.shared:
        yield (
            f"The noise was shared. That epsilon holds if masking does, and if at most {shared.colluders} of the sites "
            f"side with the coordinator. Without that trust, it is {shared.epsilon_without_trust:.3g}."
        )


def _on_expert(settings: Settings) -> Iterator[str]:
    for done, names in (("Forced in", settings.keep), ("Struck out", settings.strike)):
        if names:
            yield f"{done} by the user, whatever the evidence: {', '.join(names)}."


def _on_rows(data: Data, survey: Survey) -> Iterator[str]:
    if data.origin.synthetic:
        yield "These scores are on synthetic traffic. They say nothing about a real network."
    if data.origin.injected:
        yield f"{INJECTED} Scores on them are no measure of how many real attacks a sensor catches."
    yield from data.origin.notes
    if kept := [name for name in survey.layout.artefacts if name in survey.features]:
        yield f"Capture artefacts were kept ({', '.join(kept)}). They give the label away and can inflate every score."
    if data.origin.left_out:
        yield (
            "Lines left out: " + "; ".join(f"{why} ({count:,})" for why, count in data.origin.left_out.items()) + "."
        )
    if overlap := data.origin.test_rows_in_training:
        share = overlap / sum(data.rows["test"].values())
        yield f"{overlap:,} test rows ({share:.1%}) equal a training or validation row, which flatters the scores."
    if data.origin.flipping_sites:
        yield f"Simulated attackers flipped their training labels: {', '.join(data.origin.flipping_sites)}."
    if data.origin.scaling_sites:
        yield f"Simulated attackers scaled their updates: {', '.join(data.origin.scaling_sites)}."
    if data.missing_values:
        kinds = "empty, infinite or very rare" if survey.layout.categorical else "empty or infinite"
        yield f"{data.missing_values:,} {kinds} cells in the training rows were treated as missing."


def _on_hidden_classes(survey: Survey, scores: Scores) -> Iterator[str]:
    if hidden := [name for name in survey.hidden if name in scores.per_class]:
        rest = fmean(found.f1 for name, found in scores.per_class.items() if name not in hidden)
        doubt = ", if any site holds them" * bool(survey.origin)
        yield (
            f"The noise hides these classes{doubt}: {', '.join(hidden)}. The model lacks them, and each counts as 0 "
            f"in macro-F1. Without them it is {rest:.4f}."
        )


def _on_classes(data: Data, scores: Scores, hidden: Collection[str], known: Collection[str]) -> Iterator[str]:
    scores = scores.replace(per_class={name: own for name, own in scores.per_class.items() if name not in hidden})
    findings = {
        "No training rows, so never predicted": [
            name for name in data.rows["test"] | scores.per_class if name not in known
        ],
        "Never predicted": [name for name, got in scores.per_class.items() if name in known and not got.predicted],
    }
    yield from (f"{finding}: {', '.join(names)}." for finding, names in findings.items() if names)
    if small := [f"{name} ({found.rows})" for name, found in scores.per_class.items() if found.rows < MIN_ROWS]:
        rest = [found.f1 for found in scores.per_class.values() if found.rows >= MIN_ROWS]
        without = f" Without them it is {sum(rest) / len(rest):.4f}." if rest else ""
        yield (
            f"Too small to score, with under {MIN_ROWS} test rows: {', '.join(small)}. "
            f"They still count in macro-F1, as in scikit-learn.{without}"
        )
