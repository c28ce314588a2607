"""A simple test of whether a model tells which rows it was trained on (Yeom et al., CSF 2018)."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from fedsharc.core.hardware import Hardware
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.rows import Rows
from fedsharc.models.spec import Model

_MAX_ROWS = 2000  # of each class, on each side


def membership_auc(
    model: Model, columns: Sequence[str], classes: Sequence[str], train: Rows, test: Rows
) -> float | None:
    """How well the probability of the true class tells training rows from test rows. Chance is 0.5.

    It is that of the worst class, since a rare class's rows are at most risk and would not show in a mean.
    """
    features, rng, found = [columns.index(name) for name in model.features], np.random.default_rng(0), []
    for output, name in enumerate(model.classes):
        inside, outside = (
            rows.values[rng.permutation(np.flatnonzero(rows.labels == classes.index(name)))[:_MAX_ROWS]]
            for rows in (train, test)
        )
        if min(len(inside), len(outside)) >= MIN_ROWS:
            confidence = model.probabilities(np.vstack([inside, outside])[:, features], Hardware())[:, output]
            found.append(roc_auc_score(np.arange(len(confidence)) < len(inside), confidence))
    return float(max(found)) if found else None
