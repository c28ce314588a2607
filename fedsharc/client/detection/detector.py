"""A trained model, ready for tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedsharc.shared.bundle import Bundle, read_bundle
from fedsharc.shared.data.layout import closest_layout, plain
from fedsharc.shared.data.tables import Table
from fedsharc.shared.errors import InputError
from fedsharc.shared.hardware import Hardware


class Detector:
    """Scores the rows of a DataFrame. Columns are found by name; their order and extra ones do not matter."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.classes_ = np.array(bundle.model.classes)
        self.feature_names_in_ = np.array(bundle.model.features)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's most probable class, by name."""
        return self.classes_[self.predict_proba(frame).argmax(axis=1)]

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"The rows are a {type(frame).__name__}. Pass a pandas DataFrame with column names.")
        return self.score(self.feature_values(Table(frame, "the DataFrame")))

    def feature_values(self, table: Table) -> np.ndarray:
        self._check_columns(table)
        return table.numbers(self.bundle.model.features)

    def score(self, values: np.ndarray) -> np.ndarray:
        return self.bundle.model.probabilities(values, Hardware())

    def _check_columns(self, table: Table) -> None:
        own, other = self.bundle.layout, closest_layout(table.frame.columns)
        present = set(map(plain, table.frame.columns))
        foreign = [name for name in other.columns if name not in own.columns and plain(name) in present]
        absent = [name for name in own.columns if name not in other.columns and plain(name) not in present]
        if foreign and absent:
            raise InputError(
                f"{table.source}: is {other.name}, but the model was trained on {own.name}. It has "
                f"{', '.join(foreign)} and lacks {', '.join(absent)}, and columns of one name mean different "
                f"things in the two. Use a model trained on {other.name}."
            )
        if missing := [name for name in self.bundle.model.features if plain(name) not in present]:
            raise InputError(
                f"{table.source}: lacks the model's columns {', '.join(missing)}. "
                f"Give a comma-separated {own.name} table whose first line names its columns."
            )


def load_model(path: str | Path) -> Detector:
    """Open a run's `model` folder. Raises InputError if it is not one, or is damaged."""
    return Detector(read_bundle(Path(path)))
