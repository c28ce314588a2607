"""Muon (Jordan et al., 2024): momentum whose directions are evened out, matrix by matrix.

A few directions make up most of a gradient. On the large batches of FedSGD the weak ones are no noise, and stepping
as far along them halves the rounds that the built-in network needs.
"""

import numpy as np

from fedsharc.models.neural.network import Network

_MOMENTUM = 0.8
_WEAKEST = 0.003  # of a matrix's strongest direction. Those below are mostly rounding errors, and fade out
_EMBEDDINGS, _EMBEDDING_STEP = "tables.steps", 2


class Muon:
    def __init__(self, weight_decay: float = 0) -> None:
        self._momentum, self._decay = np.zeros(()), weight_decay

    def step(self, network: Network, gradient: np.ndarray, learning_rate: float) -> Network:
        """The weights of each array move by `learning_rate`, as a root mean square."""
        self._momentum = _MOMENTUM * self._momentum + gradient
        ahead = network.with_vector(_MOMENTUM * self._momentum + gradient).weights
        return network.replace(
            weights={
                name: (
                    weight * (1 - learning_rate * self._decay) - learning_rate * _direction(name, ahead[name])
                ).astype(np.float32)
                for name, weight in network.weights.items()
            }
        )


def _direction(name: str, gradient: np.ndarray) -> np.ndarray:
    """Each feature's embedding is a matrix of its own, and a bias is one of a single column."""
    if not gradient.size:
        return gradient
    is_embedding = name == _EMBEDDINGS
    even = evened_out(gradient if is_embedding else gradient.reshape(len(gradient), -1)).reshape(gradient.shape)
    return even * (_EMBEDDING_STEP if is_embedding else 1) / max(np.sqrt(np.square(even).mean()), 1e-12)


def evened_out(matrices: np.ndarray) -> np.ndarray:
    """Each of [..., rows, columns] with its singular values at about one."""
    left, strengths, right = np.linalg.svd(matrices.astype(np.float64), full_matrices=False)
    kept = strengths / np.maximum(np.hypot(strengths, _WEAKEST * strengths[..., :1]), 1e-300)
    return (left * kept[..., None, :]) @ right
