"""SCAFFOLD (Karimireddy et al., 2020): control variates correct each site's drift."""

from typing import TYPE_CHECKING

import numpy as np

from fedsharc.core.records import Arrays
from fedsharc.strategies import Strategy

if TYPE_CHECKING:
    from torch import Tensor


class ControlVariates:
    """At a site: adds the shared control variate to each gradient, and takes away the site's own.

    The site's next variate is the mean of its raw gradients. Under SGD that equals the paper's option II,
    and it keeps its meaning under other optimisers.
    """

    def __init__(self, shared: np.ndarray, stored: Arrays | None, round_index: int) -> None:
        self._own, self._round, self._steps = np.zeros_like(shared), round_index, 0
        if stored:
            # A repeated question must start from where the first one did.
            self._own = stored["after" if stored["round"][0] < round_index else "before"]
        self._difference = shared - self._own

    def __call__(self, gradient: "Tensor", moved: "Tensor") -> "Tensor":
        if not self._steps:
            self._shift, self._total = gradient.new_tensor(self._difference), gradient.new_zeros(len(gradient))
        self._total += gradient
        self._steps += 1
        return gradient + self._shift

    def finish(self) -> tuple[Arrays, np.ndarray]:
        """What the site must store for its next round, and how its variate changed."""
        after = (self._total / self._steps).cpu().numpy()
        return {"round": np.array([self._round]), "before": self._own, "after": after}, after.astype(float) - self._own


strategy = Strategy()
defaults = {"control_variates": True}
