"""A selector by its name: a built-in one, or any of scikit-learn's kind that the user brings."""

from functools import partial
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.own_code import own_part, title_of
from fedsharc.selection.selector import SELECTORS, Ranking, Sample, Selector

_TIE_BREAK = 0.01


def load_selector(identity: str) -> Selector:
    if identity in SELECTORS.names:
        return SELECTORS[identity]
    found = own_part(identity, "selector")
    if isinstance(found, type) or not (
        hasattr(found, "fit") and (hasattr(found, "get_support") or hasattr(found, "steps"))
    ):
        raise InputError(
            f"{title_of(identity)}: is no selector, with `fit` and `get_support`. "
            "Give one such as `selector = SelectKBest(k=20)`."
        )
    return Selector(partial(_fit, found), f"fitted {title_of(identity)}", keeps_count=True)


def _fit(unfitted: Any, sample: Sample) -> Ranking:
    """A chosen feature gets the site's vote. The selector's own scores settle ties between the sites."""
    from scipy.stats import rankdata
    from sklearn.base import clone

    selector, values = clone(unfitted, safe=False), sample.values.astype(np.float64)
    settings = selector.get_params() if hasattr(selector, "get_params") else {}
    if unseeded := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
        selector.set_params(**dict.fromkeys(unseeded, sample.seed()))
    medians = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(0)
    chosen = _support(selector.fit(np.where(np.isnan(values), medians, values), sample.labels), values.shape[1])
    scores = np.nan_to_num(getattr(selector, "scores_", np.ones(len(chosen))))
    order = rankdata(scores) / len(chosen) if scores.shape == chosen.shape else 1
    return Ranking(chosen * (1 - _TIE_BREAK + _TIE_BREAK * order) / max(chosen.sum(), 1), chosen)


def _support(fitted: Any, columns: int) -> np.ndarray:
    """A Pipeline tells it by the names that come out of it."""
    if hasattr(fitted, "get_support"):
        return np.asarray(fitted.get_support(), bool)
    names = [f"x{column}" for column in range(columns)]
    if not set(kept := fitted.get_feature_names_out(names)) <= set(names):
        raise ValueError("it makes new columns, and selects none")
    return np.isin(names, kept)
