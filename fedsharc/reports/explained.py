"""What `explain` found, as plain values from which its page is drawn."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lime:
    """Each array follows the features."""

    weights: np.ndarray  # what lying above `low`, up to `high`, adds to the probability
    low: np.ndarray
    high: np.ndarray
    fit: float  # weighted R squared


@dataclass(frozen=True)
class ExplainedRow:
    number: int  # from 1
    context: dict[str, str]  # its time, addresses and label, as far as it has them
    cells: list[str]  # its features, in their own units
    probabilities: np.ndarray
    shap: np.ndarray  # [features, classes]
    lime: Lime
    far: list[str]  # the features that lie far from the training rows'

    @property
    def predicted(self) -> int:
        return int(self.probabilities.argmax())


@dataclass(frozen=True)
class Explained:
    title: str
    layout: str
    features: tuple[str, ...]
    descriptions: dict[str, str]
    categorical: tuple[str, ...]
    classes: tuple[str, ...]
    base_values: np.ndarray
    predicted_rows: dict[str, int]  # of the whole input
    notes: list[str]
    rows: list[ExplainedRow]
    # A sample of the input, with up to equally many rows of each predicted class.
    values: np.ndarray
    predicted: np.ndarray
    shap: np.ndarray  # [rows, features], for each row's predicted class
    gate: np.ndarray | None  # [rows, positions]
    features_per_position: int

    def described(self, index: int) -> str:
        name = self.features[index]
        return f"{name} ({self.descriptions[name]})" if name in self.descriptions else name


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
