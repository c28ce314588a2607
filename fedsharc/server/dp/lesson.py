"""A network learns from private trees, on synthetic samples. What those are made from is private, so it costs nothing.

Away from real rows the trees are mostly noise, so the samples must have the real rows' correlations.
"""

import numpy as np
from scipy.special import softmax

from fedsharc.features.histograms import MISSING, Distribution
from fedsharc.features.mixtures import Mixture, Mixtures
from fedsharc.models.neural.network import Network
from fedsharc.models.trees.boosting import BoostedTrees
from fedsharc.server.dp.budget import BudgetAllocator
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.warm_start import warm_start
from fedsharc.shared.messages.dp import MAX_Z_SCORE, NoisedCorrelations

_TEMPERATURE = 4  # so that it also learns the odds of the classes that a sample is not
_RIDGE = 0.02
_QUORUM = 0.5


def describe_privately(state: RunState, allocator: BudgetAllocator, share: float) -> Mixtures:
    """One Gaussian copula for each class."""
    distribution = state.distribution(state.features)
    question = NoisedCorrelations(
        features=state.features,
        classes=state.survey.classes,
        bins=distribution.bins,
        z_scores=state.federation.settled_array(_z_scores(distribution)),
        **allocator.allot("training", share),
    )
    totals, deviation = allocator.total(question, _QUORUM)
    by_class = [_copula(*own, deviation) for own in zip(totals["products"], distribution.class_rows, strict=True)]
    return Mixtures(features=state.features, distribution=distribution, by_class=tuple(by_class))


def taught(state: RunState, network: Network, teacher: BoostedTrees, mixtures: Mixtures, steps: int) -> Network:
    network = warm_start(
        network.with_last_layer(network.last_layer / _TEMPERATURE),
        mixtures.select(teacher.features),
        state.settings.replace(balance=1, clip_norm=0, warm_start_steps=steps),
        lambda values, _: softmax(teacher.scores(teacher.bins.codes(values)) / _TEMPERATURE, axis=1),
    )
    return network.with_last_layer(network.last_layer * _TEMPERATURE)


def _z_scores(distribution: Distribution) -> np.ndarray:
    """Of each bin's rank within its class. The last is for a missing value."""
    counts = distribution.counts[:, :, :MISSING][:, :, : distribution.bins.cuts.shape[1] + 2]
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    ranks = shares.cumsum(axis=2) - shares / 2 - 0.5
    ranks[:, :, -1] = 0
    spread = np.sqrt((shares * ranks**2).sum(axis=2, keepdims=True))
    return (ranks / np.maximum(spread, 1 / MAX_Z_SCORE)).astype(np.float32)


def _copula(products: np.ndarray, rows: float, deviation: float) -> Mixture:
    """Each eigenvalue loses half of the most that noise alone would give it."""
    size = len(products)
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    covariance = vectors * (values - deviation * np.sqrt(size / 2)).clip(0) @ vectors.T
    covariance += np.eye(size) * (_RIDGE * rows / size + deviation)
    return Mixture(weights=np.ones(1), means=np.zeros((1, size)), covariances=covariance[None])
