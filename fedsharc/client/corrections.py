"""What FedProx and SCAFFOLD add to each local gradient."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from fedsharc.client.site import Site
from fedsharc.models.neural.descent import Correction, sorted_parameters
from fedsharc.shared.messages import TrainNetwork


def proximal_pull(module: nn.Module, mu: float) -> Correction:
    """Li et al. (2020): the gradient of mu / 2 times the squared distance from the shared weights."""
    parameters = sorted_parameters(module)
    shared = parameters_to_vector(parameters).detach()
    return lambda gradient: gradient + mu * (parameters_to_vector(parameters).detach() - shared)


class ControlVariates:
    """Karimireddy et al. (2020): add the shared control variate, and take away the site's own.

    The site's next variate is the mean of its raw gradients. Under SGD that equals the paper's option II,
    and it keeps its meaning under other optimisers.
    """

    def __init__(self, site: Site, question: TrainNetwork) -> None:
        assert question.control is not None
        self._site, self._slot, self._round = site, f"control {question.training}", question.round
        self._own = np.zeros(len(question.control), np.float32)
        if stored := site.secrets.get(self._slot):
            # A repeated question must start from where the first one did.
            self._own = stored["after" if stored["round"][0] < question.round else "before"]
        self._shift = torch.tensor(question.control - self._own, device=site.hardware.device)
        self._total, self._steps = torch.zeros_like(self._shift), 0

    def __call__(self, gradient: Tensor) -> Tensor:
        self._total += gradient
        self._steps += 1
        return gradient + self._shift

    def commit(self) -> np.ndarray:
        """Store the site's new variate, and return how it changed."""
        after = (self._total / self._steps).cpu().numpy()
        self._site.secrets[self._slot] = {"round": np.array([self._round]), "before": self._own, "after": after}
        return after.astype(np.float64) - self._own
