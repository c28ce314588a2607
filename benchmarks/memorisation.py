"""Whether the mixtures give training rows away, beside a mixture that does."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from fedsharc.server.mixture_fitting import fit_mixtures
from fedsharc.server.survey import take_survey
from fedsharc.shared.data.rows import Rows
from fedsharc.shared.data.split import PARTS, Split
from fedsharc.shared.encoding import RankEncoding
from fedsharc.shared.mixtures import Mixture, Mixtures
from fedsharc.shared.resolving import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import populate

Ranks = list[np.ndarray]  # for each class, [rows, features]

_STAND_INS = 1000  # of each class


def memorisation(train: Path, seeds: int = 3) -> None:
    """Both tests, for the fitted mixtures and for one with a narrow component on each row."""
    print("| Mixture | Stand-ins nearest a training row | Membership AUC, smallest class |\n|---|---|---|")
    fitted = [training_and_held_out(pd.read_parquet(train), seed) for seed in range(seeds)]
    for name, cases in (("fitted", fitted), ("memorising", [memorising(*fitted[0])])):
        nearest, auc = ([test(*case) for case in cases] for test in (nearest_training_share, membership_auc))
        print(f"| {name} | {', '.join(f'{share:.1%}' for share in nearest)} | {', '.join(f'{a:.2f}' for a in auc)} |")


def training_and_held_out(frame: pd.DataFrame, seed: int = 0) -> tuple[Mixtures, Ranks, Ranks]:
    """Mixtures fitted on half of each class, with that half and the other half as ranks."""
    settings, rng = resolve_settings({"data": "frame", "sites": 1, "seed": seed}), np.random.default_rng(seed)
    population = populate(assign(settings, frame), settings)
    rows = Rows.join([split[part] for split in population.sites.values() for part in PARTS])
    rows = rows.take(np.unique(rows.hashes, return_index=True)[1])
    members = [rng.permutation(np.flatnonzero(rows.labels == label)) for label in np.unique(rows.labels)]
    halves = [[rows.take(chosen[: len(chosen) // 2 * 2][side::2]) for chosen in members] for side in (0, 1)]
    inside, outside = map(Rows.join, halves)
    population = replace(population, sites={"all": Split(inside, outside, outside)})
    with local_federation(population, settings) as federation:
        mixtures = fit_mixtures(federation, take_survey(federation, settings), settings)
    encoding, columns = (
        RankEncoding.fit(mixtures.distribution),
        [population.columns.index(n) for n in mixtures.features],
    )
    training, held_out = ([encoding.apply(part.values[:, columns]) for part in half] for half in halves)
    return mixtures, training, held_out


def memorising(mixtures: Mixtures, training: Ranks, held_out: Ranks) -> tuple[Mixtures, Ranks, Ranks]:
    by_class = tuple(
        Mixture(
            weights=np.full(len(ranks), 1 / len(ranks)),
            means=ranks,
            covariances=np.broadcast_to(1e-8 * np.eye(ranks.shape[1]), (*ranks.shape, ranks.shape[1])),
        )
        for ranks in (ranks[:2000] for ranks in training)
    )
    return mixtures.replace(by_class=by_class), training, held_out


def nearest_training_share(mixtures: Mixtures, training: Ranks, held_out: Ranks) -> float:
    """The share of stand-ins whose nearest row of their class is a training row. A tie counts half."""
    values, labels = mixtures.draw([_STAND_INS] * len(training), np.random.default_rng(0))
    stand_ins, wins = RankEncoding.fit(mixtures.distribution).apply(values), []
    for label in np.unique(labels):
        inside, outside = (
            NearestNeighbors(n_neighbors=1).fit(ranks[label].astype(float)).kneighbors(stand_ins[labels == label])[0]
            for ranks in (training, held_out)
        )
        wins.append(np.where(np.isclose(inside, outside, atol=1e-6), 0.5, inside < outside))
    return float(np.mean(wins))


def membership_auc(mixtures: Mixtures, training: Ranks, held_out: Ranks) -> float:
    """How well the likelihood tells the smallest class's training rows from its held-out ones. Chance is 0.5."""
    label = min(np.flatnonzero(mixtures.described), key=lambda index: len(training[index]))
    ranks = np.concatenate([training[label], held_out[label]])
    likelihood = logsumexp(mixtures.by_class[label].log_joint(ranks), axis=1)
    return roc_auc_score(np.arange(len(ranks)) < len(training[label]), likelihood)
