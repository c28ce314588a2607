"""FedProx (Li et al., 2020): each site is pulled towards the shared weights."""

from typing import TYPE_CHECKING

from fedsharc.strategies import Strategy

if TYPE_CHECKING:
    from torch import Tensor


def proximal_pull(mu: float, gradient: "Tensor", moved: "Tensor") -> "Tensor":
    """At a site: adds the gradient of mu / 2 times the squared distance that the weights have `moved`."""
    return gradient + mu * moved


strategy = Strategy()
defaults = {"proximal_mu": 0.01}
