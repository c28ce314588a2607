"""Cross-validation over the sites' training and validation rows. Their test rows are dropped at the door."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from fedsharc.core.atomic import FolderStore
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.split import Rows, Split
from fedsharc.evaluation.metrics import count_confusion, macro_f1
from fedsharc.models.spec import Model, task_probabilities
from fedsharc.reports.study_outcomes import FALSE_POSITIVE_RATES, CrossValidated
from fedsharc.server.pipeline import run_pipeline
from fedsharc.shared.settings import Settings
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.pooled.training import library_trainer
from fedsharc.simulations.population import Population

_FOLD_SALT, _SHARE_SALT = 8, 9


def cross_validate(population: Population, settings: Settings, folds: int, share: float, cache: Path) -> CrossValidated:
    """The whole pipeline, selection included, runs for each fold, on that `share` of the other folds' training rows."""
    found = []
    for fold in range(folds):
        sites = {
            name: _fold(split, fold, folds, share, settings.split_seed) for name, split in population.sites.items()
        }
        folded = replace(population, sites=sites)
        with local_federation(folded, settings, FolderStore(cache / folded.fingerprint())) as federation:
            model = run_pipeline(federation, settings, folded.origin, library_trainer(folded, settings))[1].model
        found.append([_scored(model, folded, folded.pooled(part)) for part in ("train", "test")])
    training, held_out = zip(*found, strict=True)
    labels, probabilities = map(np.concatenate, zip(*held_out, strict=True))
    classes = [(labels == label, probabilities[:, label]) for label in np.unique(labels)]
    return CrossValidated(
        training_rows=np.mean([len(labels) for labels, _ in training]).round(),
        training=[_macro_f1(*each) for each in training],
        held_out=[_macro_f1(*each) for each in held_out],
        roc_auc=np.mean([roc_auc_score(*each) for each in classes]),
        recall=np.mean([np.interp(FALSE_POSITIVE_RATES, *roc_curve(*each)[:2]) for each in classes], axis=0).tolist(),
    )


def _fold(split: Split, fold: int, folds: int, share: float, seed: int) -> Split:
    """The held-out fold stands in for the test rows. It goes by hash, so equal rows stay together."""
    parts = split.train, split.monitored
    is_held = [(uniform_from_hash(rows.hashes, _FOLD_SALT, seed) * folds).astype(int) == fold for rows in parts]
    is_drawn = uniform_from_hash(split.train.hashes, _SHARE_SALT, seed) < share
    held = Rows.join([rows.take(mask) for rows, mask in zip(parts, is_held, strict=True)])
    return Split(split.train.take(~is_held[0] & is_drawn), split.monitored.take(~is_held[1]), held)


def _scored(model: Model, population: Population, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    return rows.labels, task_probabilities(model, rows.values, population.columns, population.classes)


def _macro_f1(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return macro_f1(count_confusion(labels, probabilities.argmax(axis=1), probabilities.shape[1]))
