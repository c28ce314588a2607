"""What a coordinator rebuilds of single rows by subtracting two totals, and what the sites' secret samples cost."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.measuring import print_table
from fedsharc.client.secret_sample import SHARE, SecretSample
from fedsharc.data.split import Rows
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.pipeline import run_pipeline
from fedsharc.server.stages.survey import take_survey
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.population import populate

_ROWS = 200


def subtraction(
    train: Path,
    test: Path,
    model: Annotated[list[str] | None, typer.Option(help="Also train this model on samples, at Dirichlet 0.1.")] = None,
    seeds: int = 5,
) -> None:
    """Here the seed stands in for the sites' secrets."""
    print_table(["Rows of the class", "The commonest bin", "From all rows", "From secret samples"], _added_rows(train))
    if model:
        files = {"data": str(train), "test": str(test), "partition": "dirichlet", "dirichlet_alpha": 0.1}
        scores = ([_macro_f1(files | {"model": name, "seed": seed}) for seed in range(seeds)] for name in model)
        rows = (
            [name, f"{np.mean(own):.3f}", ", ".join(f"{score:.3f}" for score in own)]
            for name, own in zip(model, scores, strict=True)
        )
        print_table(["Model", "Macro-F1 on secret samples", "Each seed"], rows)


def likeliest_bins(without: np.ndarray, with_row: np.ndarray, share: float) -> np.ndarray:
    """Where one more row lies, from a class's counts [..., bins] without and with it, each of a `share` of rows."""
    # Bayes, with the class's histogram as the prior and the sampling noise taken as Gaussian.
    variance = (1 - share) * (without + with_row + 1) + 1e-6
    return (np.log(without + 0.5) + (2 * (with_row - without) - 1) / (2 * variance)).argmax(axis=-1)


def _added_rows(train: Path) -> Iterator[list[str]]:
    """The share of the bins right, for one row that a site gains between two runs. A lone row is not even used."""
    settings, rng = resolve_settings({"data": str(train), "sites": 1}), np.random.default_rng(0)
    population = populate(assign(settings), settings)
    with local_federation(population, settings) as federation:
        survey = take_survey(federation, settings)
    (split,), bins = population.sites.values(), survey.counted.bins
    codes = bins.codes(split.train.values[:, [population.columns.index(name) for name in survey.features]])

    def counts(rows: np.ndarray, share: float) -> np.ndarray:
        kept = rows[_sample(rng).keeps(split.train.hashes[rows], 0 * rows)] if share < 1 else rows
        return np.stack([np.bincount(column, minlength=256) for column in codes[kept].T])

    for size in (1000, 200, 43):
        found = []
        for label in rng.choice(np.flatnonzero(np.bincount(split.train.labels) > size), _ROWS):
            rows = rng.permutation(np.flatnonzero(split.train.labels == label))[: size + 1]
            guesses = [likeliest_bins(counts(rows[1:], share), counts(rows, share), share) for share in (1, SHARE)]
            found.append([np.mean(guess == codes[rows[0]]) for guess in (counts(rows[1:], 1).argmax(axis=1), *guesses)])
        yield [f"{size:,}", *(f"{share:.1%}" for share in np.mean(found, axis=0))]


def _sample(rng: np.random.Generator) -> SecretSample:
    return SecretSample(tuple(rng.integers(2**63, size=2).tolist()))


def _macro_f1(changes: dict[str, object]) -> float:
    settings = resolve_settings(changes)
    population, rng = populate(assign(settings), settings), np.random.default_rng(settings.seed)

    def sampled(rows: Rows) -> Rows:
        return rows.take(_sample(rng).keeps(rows.hashes, rows.labels))

    sites = {name: replace(split, train=sampled(split.train)) for name, split in population.sites.items()}
    with local_federation(replace(population, sites=sites), settings) as federation:
        return run_pipeline(federation, settings, population.origin)[0].scores.macro_f1
