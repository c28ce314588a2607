"""How well what leaves the coordinator tells a class's training rows from its other rows. Chance is an AUC of 0.5."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from scipy.special import logsumexp
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score

from benchmarks.measuring import print_table
from fedsharc.core.hardware import Hardware
from fedsharc.data.split import Rows
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import Distribution
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.profile import Profile
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.stages.explanation import draw_background
from fedsharc.server.stages.mixtures import fit_mixtures
from fedsharc.server.stages.state import RunState
from fedsharc.server.stages.survey import take_survey
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import Population, populate

_MAX_ROWS = 3000  # of a class, on each side
_SKEWED = {"sites": 10, "partition": "dirichlet", "dirichlet_alpha": 0.1, "smallest_site": 1}


@dataclass(frozen=True)
class Suspects:
    """Distinct rows of one class, as [rows, features]."""

    members: np.ndarray
    others: np.ndarray
    reference: np.ndarray  # more of the others, which the attacker knows to be such

    def auc(self, score: Any) -> float:
        scores = np.r_[score(self.members), score(self.others)]
        return float(roc_auc_score(np.arange(len(scores)) < len(self.members), scores))


def membership(
    data: Path,
    thin: Annotated[list[str] | None, typer.Option(help="CLASS=ROWS: keep that many training rows of it.")] = None,
    seeds: int = 5,
    model: Annotated[str, typer.Option(help="Also train this model at Dirichlet 0.1, and test its confidence.")] = "",
) -> None:
    """Each test's mean AUC over the seeds, for each class and for the worst."""
    thinned = {name: int(rows) for name, rows in (each.split("=") for each in thin or ())}
    found = mean_aucs({"data": str(data)}, thinned, seeds, model)
    found.loc["worst"] = found.max().mask(found.columns == "rows", found["rows"].min())
    print_table(
        ["class", *found.columns],
        ([name, *(f"{x:.3f}" if x <= 1 else round(x) for x in row)] for name, row in found.iterrows()),
    )


def mean_aucs(
    changes: Mapping[str, Any], thinned: Mapping[str, int], seeds: int, model: str = "", frame: Any = None
) -> pd.DataFrame:
    runs = [_aucs({**changes, "seed": seed}, thinned, model, frame) for seed in range(seeds)]
    return pd.concat(runs).groupby(level=0, sort=False).mean()


def _aucs(changes: dict[str, Any], thinned: Mapping[str, int], model: str, frame: Any) -> pd.DataFrame:
    settings = resolve_settings(changes | (_SKEWED | {"model": model} if model else {"sites": 1}))
    population, outside = _thin(populate(assign(settings, frame), settings), thinned, settings.seed)
    with local_federation(population, settings) as federation:
        survey = take_survey(federation, settings)
        mixtures = fit_mixtures(RunState(federation, survey, settings))
        trained = run_pipeline(federation, settings, population.origin)[1].model if model else None
    inside, found = Rows.join([split.train for split in population.sites.values()]), {}
    columns = [population.columns.index(name) for name in survey.features]
    for label in np.flatnonzero(mixtures.described):
        own = population.classes.index(name := survey.classes[label])
        members, others = (_distinct(rows.take(rows.labels == own))[:, columns] for rows in (inside, outside))
        suspects = Suspects(members, others[::2], others[1::2])
        found[name] = {"rows": survey.class_rows[label], **description_aucs(mixtures, survey.counted, label, suspects)}
        found[name]["control: empty bins of the exact counts"] = empty_bin_auc(survey.counted, label, suspects)
        if trained:
            found[name]["confidence"] = _confidence_auc(trained, survey.places(trained.features), label, suspects)
    return pd.DataFrame(found).T


def empty_bin_auc(distribution: Distribution, label: int, suspects: Suspects) -> float:
    """A member has no feature in a bin that its class leaves empty. Fractions are rounded."""
    return suspects.auc(lambda rows: -(_counts_at(distribution, distribution.counts[label], rows) < 0.5).sum(axis=1))


def description_aucs(mixtures: Mixtures, exact: Distribution, label: int, suspects: Suspects) -> dict[str, float]:
    distribution, ranks = mixtures.distribution, RankEncoding.fit(mixtures.distribution).apply
    low, high = Profile.of(distribution, exact, background := draw_background(distribution, 0, 64), None).usual[
        :, label
    ]
    synthetic_samples = mixtures.draw(1000 * (np.arange(len(mixtures.by_class)) == label), np.random.default_rng(0))[0]
    made_up = ranks(np.vstack([background, synthetic_samples]))
    known = np.stack([np.bincount(codes, minlength=256) for codes in distribution.bins.codes(suspects.reference).T])
    known = known * distribution.class_rows[label] / len(suspects.reference)

    def likelihood(rows: np.ndarray, counts: np.ndarray = distribution.counts[label], floor: float = 0.01) -> Any:
        return np.log(_counts_at(distribution, counts, rows) + floor).sum(axis=1)

    return {
        "empty bins": empty_bin_auc(distribution, label, suspects),
        "histograms": suspects.auc(likelihood),
        "mixture": suspects.auc(lambda rows: logsumexp(mixtures.by_class[label].log_joint(ranks(rows)), axis=1)),
        "stored ranges": suspects.auc(lambda rows: -((rows < low) | (rows > high)).sum(axis=1)),
        "nearest synthetic sample": suspects.auc(lambda rows: -pairwise_distances_argmin_min(ranks(rows), made_up)[1]),
        "ratio to a reference": suspects.auc(lambda rows: likelihood(rows, floor=0.5) - likelihood(rows, known, 0.5)),
    }


def _confidence_auc(model: Any, places: list[int], label: int, suspects: Suspects) -> float:
    return suspects.auc(lambda rows: model.probabilities(rows[:, places], Hardware())[:, label])


def _counts_at(distribution: Distribution, counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return counts[np.arange(len(counts)), distribution.bins.codes(rows)]


def _distinct(rows: Rows) -> np.ndarray:
    """In the order of their hashes, which is a random one."""
    return rows.values[np.unique(rows.hashes, return_index=True)[1][:_MAX_ROWS]]


def _thin(population: Population, thinned: Mapping[str, int], seed: int) -> tuple[Population, Rows]:
    """The sites with fewer training rows of those classes, and all the rows that nothing is fitted or chosen on."""
    train, rng = Rows.join([split.train for split in population.sites.values()]), np.random.default_rng(seed)
    dropped = np.zeros(0, np.uint64)
    for name, rows in thinned.items():
        own = np.unique(train.hashes[train.labels == population.classes.index(name)])
        dropped = np.append(dropped, rng.permutation(own)[rows:])
    sites = {
        name: replace(split, train=split.train.take(~np.isin(split.train.hashes, dropped)))
        for name, split in population.sites.items()
    }
    outside = [train.take(np.isin(train.hashes, dropped)), *(split.test for split in sites.values())]
    return replace(population, sites=sites), Rows.join(outside)
