"""A linear classifier, such as a last layer, is convex: summed derivatives give the pooled answer."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax

from fedsharc.core.records import Arrays


def loss_and_gradient(
    layer: np.ndarray, hidden: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Of the weighted log loss, summed over rows. `layer` is [classes, units + 1], with the bias last."""
    inputs = _with_ones(hidden)
    log_p = log_softmax(inputs @ layer.T, axis=1)
    errors = np.exp(log_p) - np.eye(len(layer))[labels]
    return float(-weights @ log_p[np.arange(len(labels)), labels]), (weights[:, None] * errors).T @ inputs


def hessian(layer: np.ndarray, hidden: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The upper triangle of the same loss's Hessian, over the flattened layer."""
    inputs = _with_ones(hidden)
    probabilities = np.exp(log_softmax(inputs @ layer.T, axis=1))
    inputs *= np.sqrt(weights)[:, None]
    spread = (probabilities[:, :, None] * inputs[:, None]).reshape(len(inputs), layer.size)
    full = block_diag(*((inputs.T * column) @ inputs for column in probabilities.T)) - spread.T @ spread
    return full[~np.tri(layer.size, k=-1, dtype=bool)]


def minimise(
    ask: Callable[[np.ndarray], Arrays],
    start: np.ndarray,
    ridge: float,
    steps: int,
    settle: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Newton's method, with a ridge towards `start`. If a layer is worse than the best so far, the step is halved.

    Each step passes through `settle`, where a resumed run gets the very one that it took before.
    """
    best, lowest, step = start, np.inf, np.zeros_like(start)
    for _ in range(steps):
        totals = ask(layer := best + step)
        loss = totals["loss"][0] + ridge / 2 * np.square(layer - start).sum()
        if loss <= lowest:
            best, lowest = layer, loss
            step = settle(newton_step(totals["gradient"] + ridge * (layer - start), totals["hessian"], ridge))
        else:
            step = step / 2
    return best


def newton_step(gradient: np.ndarray, upper_hessian: np.ndarray, ridge: float) -> np.ndarray:
    """The change of the layer, where `gradient` already includes the ridge's."""
    upper = np.zeros((gradient.size, gradient.size))
    upper[np.triu_indices(gradient.size)] = upper_hessian
    full = upper + np.triu(upper, 1).T + ridge * np.eye(gradient.size)
    return -np.linalg.solve(full, gradient.ravel()).reshape(gradient.shape)


def _with_ones(hidden: np.ndarray) -> np.ndarray:
    return np.hstack([hidden, np.ones((len(hidden), 1))])
