"""A trained model, ready for tables."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsharc.shared.bundle import Bundle, read_bundle
from fedsharc.shared.data.features import feature_values
from fedsharc.shared.data.recognition import check_layout, check_unrepeated, named
from fedsharc.shared.data.tables import Table
from fedsharc.shared.data.typed_tables import FrameTable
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
        table, columns = self.match(FrameTable(frame))
        numbers = [own for name, own in columns.items() if name not in self.bundle.layout.categorical]
        batches = (piece.parse().batch for piece in table.pieces(numbers, list(columns.values())))
        return np.concatenate([self.score(self.values(batch, columns)) for batch in batches])

    def match(self, table: Table) -> tuple[Table, dict[str, str]]:
        """The table with a header, and what it calls each of the model's features."""
        layout, features = self.bundle.layout, self.bundle.model.features
        table = named(table, layout)
        check_layout(table, layout, whose="the model was trained on")
        columns = {name: own for name in features if (own := table.find(name))}
        if missing := [name for name in features if name not in columns]:
            raise InputError(
                f"{table.title}: lacks the model's columns {', '.join(missing)}. "
                f"Give a {layout.name} table with a line that names its columns."
            )
        check_unrepeated(table, layout, features)
        return table, columns

    def values(self, batch: pa.RecordBatch, columns: dict[str, str]) -> np.ndarray:
        """float32 [rows, the model's features]."""
        listed = self.bundle.layout.categorical
        return np.column_stack([feature_values(batch[own], listed.get(name)) for name, own in columns.items()])

    def count_rare(self, values: np.ndarray) -> Counter[str]:
        """Feature -> cells with a categorical value that training saw seldom or never."""
        model = self.bundle.model
        orders = model.encoding.orders if model.kind == "network" else model.bins.orders
        return Counter({model.features[column]: cells for column, cells in orders.count_rare(values).items()})

    def score(self, values: np.ndarray) -> np.ndarray:
        return self.bundle.model.probabilities(values, Hardware())


def load_model(path: str | Path) -> Detector:
    """Open a run's `model` folder. Raises InputError if it is not one, or is damaged."""
    return Detector(read_bundle(Path(path)))
