"""What Gaussian releases cost in privacy, by Renyi accounting with Opacus.

The noise is a discrete Gaussian, whose divergences are at most the continuous one's (Canonne, Kamath and Steinke,
NeurIPS 2020). A row is in one part only, so each part has the whole budget: a run costs what its dearest part does.
"""

import operator
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import cache, reduce

import numpy as np
import scipy  # it loads `optimize` only on first use, which spares a detector's start
from pydantic import Field

from fedsharc.core.records import Record, optional

ORDERS = (*range(2, 65), 80, 96, 128, 192, 256, 384, 512, 768, 1024)


class Budget(Record):
    epsilon: float = Field(gt=0, allow_inf_nan=False)
    delta: float = Field(gt=0, lt=1)


class Charge(Record):
    """`count` releases of one kind on one part's rows."""

    part: str
    noise: float
    sample_rate: float
    count: int
    shared_by: int = optional(1)  # sites, of which each added its part of that noise

    @property
    def own(self) -> "Charge":
        """What holds if the other sites add nothing, or masking fails."""
        return self.replace(noise=self.noise / self.shared_by**0.5, shared_by=1)


def add_charges(charges: Iterable[Charge], more: Iterable[Charge]) -> list[Charge]:
    return _listed(_counted([*charges, *more]))


def excess_of(ledgers: Iterable[Iterable[Charge]], known: Iterable[Charge]) -> list[Charge]:
    """The releases beyond the `known` ones that some ledger holds."""
    return _listed(reduce(operator.or_, map(_counted, ledgers), Counter[Charge]()) - _counted(known))


def _counted(charges: Iterable[Charge]) -> Counter[Charge]:
    return sum((Counter({each.replace(count=1): each.count}) for each in charges), Counter())


def _listed(counts: Counter[Charge]) -> list[Charge]:
    return [kind.replace(count=count) for kind, count in counts.items()]


def divergences(charges: Iterable[Charge]) -> np.ndarray:
    """Of one run, at each of the orders. Those of several runs add."""
    by_part = {"": np.zeros(len(ORDERS))}
    for charge in charges:
        cost = charge.count * _one_release(charge.noise, charge.sample_rate, ORDERS)
        by_part[charge.part] = by_part.get(charge.part, 0) + cost
    return np.max(list(by_part.values()), axis=0)


def epsilon_of(spent: np.ndarray, delta: float) -> float:
    if not spent.any():
        return 0.0
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the best order is the first or the last; the bound still holds
        return max(float(get_privacy_spent(orders=list(ORDERS), rdp=list(spent), delta=delta)[0]), 0.0)


def epsilon_within(budget: Budget, spent: np.ndarray) -> float:
    """At the budget's own order. Releases are chosen in view of earlier replies, and so the order may not be."""
    order, allowed = _allowance(budget)
    return max(budget.epsilon + float(spent[ORDERS.index(order)]) - allowed, 0.0) if spent.any() else 0.0


def whole_budget(budget: Budget) -> np.ndarray:
    """The divergences of one release that spends it all."""
    order, allowed = _allowance(budget)
    return allowed / order * np.array(ORDERS)


def noise_for(budget: Budget, share: float, sample_rate: float = 1.0, count: int = 1) -> float:
    """The noise with which `count` releases spend that share of a part's budget.

    Shares are of the divergence at one order, fixed by the budget alone. There they add exactly, also when a
    release's rate depends on earlier replies (Feldman and Zrnic, NeurIPS 2021).
    """
    order, allowed = _allowance(budget)

    def excess(noise: float) -> float:
        return count * _one_release(noise, sample_rate, (order,))[0] - share * allowed

    # Rounded up, so that the run ends just under its budget.
    return float(scipy.optimize.brentq(excess, 0.05, 1e7, rtol=1e-9)) * (1 + 1e-6)


def share_of(budget: Budget, noise: float, sample_rate: float) -> float:
    """The share of a part's budget that one such release spends."""
    order, allowed = _allowance(budget)
    return float(_one_release(noise, sample_rate, (order,))[0]) / allowed


def _allowance(budget: Budget) -> tuple[int, float]:
    """The order that suits the budget best, and the divergence that it allows there."""
    # This inverts the conversion in `epsilon_of`: Theorem 21 of Balle et al., AISTATS 2020.
    orders = np.array(ORDERS)
    allowed = budget.epsilon + np.log(budget.delta * orders) / (orders - 1) - np.log1p(-1 / orders)
    best = int(np.argmax(allowed / orders))
    return ORDERS[best], float(allowed[best])


@cache
def _one_release(noise: float, sample_rate: float, orders: tuple[int, ...]) -> np.ndarray:
    if sample_rate == 1:
        return np.array(orders) / (2 * noise**2)
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=list(orders)))
