"""The paper's SMOTE step, shared out: the pooled counts set a factor, and each site applies it."""

from collections.abc import Sequence

import numpy as np

_NEIGHBOURS = 5


def smote_factors(class_rows: np.ndarray) -> tuple[float, ...]:
    """Lift the two smallest classes to the third smallest's size; with two classes, to the larger's."""
    target = np.sort(class_rows)[:3][-1]
    return tuple(np.maximum(target / class_rows, 1).tolist())


def too_few_for_smote(labels: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    """bool [classes]: those to be lifted of which there is one row here, and so nothing to interpolate."""
    return (np.bincount(labels, minlength=len(factors)) == 1) & (np.array(factors) > 1)


def oversample(
    inputs: np.ndarray, labels: np.ndarray, factors: Sequence[float], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows, followed by the synthetic ones."""
    from imblearn.over_sampling import SMOTE

    for label, rows in enumerate(np.bincount(labels, minlength=len(factors)).tolist()):
        wanted = round(rows * factors[label])
        if rows < 2 or wanted == rows:
            continue
        smote = SMOTE(sampling_strategy={1: wanted}, k_neighbors=min(_NEIGHBOURS, rows - 1), random_state=seed)
        # imbalanced-learn insists on a second class, which a site may lack. It never reads that row.
        members = np.vstack([inputs[:1], inputs[labels == label]])
        made = smote.fit_resample(members, np.r_[0, np.ones(rows, int)])[0][len(members) :]
        inputs, labels = np.vstack([inputs, made]), np.r_[labels, np.full(len(made), label)]
    return inputs, labels
