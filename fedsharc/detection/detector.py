"""A trained model, ready for tables."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.core.errors import InputError
from fedsharc.data.labels import class_indices
from fedsharc.data.layouts.layout import WINDOW
from fedsharc.data.layouts.recognition import check_layout, check_unrepeated, named
from fedsharc.data.layouts.window_rules import BY_LABEL, LONG, SHORT, comes_from_packets, describe_rule, rules_in
from fedsharc.data.readers.columns import feature_values
from fedsharc.data.readers.tables import Table
from fedsharc.data.readers.typed_tables import FrameTable
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.models.export.graph import Scorer
from fedsharc.models.folder import GRAPH, Bundle, Provenance, read_bundle, read_provenance

if TYPE_CHECKING:
    import pandas as pd
    import shap


class Detector:
    """A trained model, from `load_model`. Columns are found by name; their order and extra ones do not matter.

    `classes_` and `feature_names_in_` are as in scikit-learn, whose scorers take it. `name`, `run` and `date` say where
    it comes from.

    >>> model.classes_, model.name
    """

    def __init__(self, bundle: Bundle, graph: bytes, provenance: Provenance) -> None:
        self.bundle, self.graph, self._provenance, self._scorer = bundle, graph, provenance, Scorer(graph)
        self.name, self.run, self.date = provenance.name, provenance.run, provenance.date
        outputs = json.loads(self._scorer.session.get_modelmeta().custom_metadata_map["classes"])
        self.classes_, self.feature_names_in_ = np.array(outputs), np.array(bundle.model.features)
        self.classes = np.array(bundle.model.classes)  # in the layout's order, as all of fedsharc's own output has them
        self.task_classes = bundle.layout.classes(bundle.task)  # with those that had no training rows
        self._places = np.array([outputs.index(name) for name in self.classes])

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """float32 [rows, classes] for raw values [rows, features], in the order of `classes`."""
        return self._scorer(values).take(self._places, axis=1)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's most probable class by name, [rows]. Raises InputError as `predict_proba` does.

        >>> frame["verdict"] = model.predict(frame)
        """
        return self.classes_[self.predict_proba(frame).argmax(axis=1)]

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        """float32 [rows, classes], in the order of `classes_`.

        Raises InputError if `frame` is no DataFrame, lacks one of `feature_names_in_`, or is of another layout.

        >>> model.predict_proba(frame).max(axis=1)
        """
        return self._scorer(self._frame_values(frame))

    def classes_of(self, labels: Iterable[Any]) -> np.ndarray:
        """Your labels as the model's classes, [rows]: `BenignTraffic` as `Benign`, and an attack as its category.

        Compare predictions with these, and never with the labels themselves. An unknown label stays as it is, or is
        `Attack` in the binary task. Raises InputError for an empty one.

        >>> accuracy = (model.predict(frame) == model.classes_of(frame["Label"])).mean()
        """
        import pandas as pd

        codes, texts = pd.factorize(np.asarray(list(labels), object), use_na_sentinel=False)
        classes = list(self.task_classes)
        indices = class_indices(list(map(str, texts)), self.bundle.layout, self.bundle.task, classes)
        if (indices < 0).any():
            raise InputError(f"labels: '{texts[indices.argmin()]}' names no class. Leave those rows out.")
        return np.array(classes)[indices[codes]]

    def score(self, frame: pd.DataFrame, labels: Iterable[Any]) -> float:
        """The accuracy, as in scikit-learn. The labels may be in any spelling that `classes_of` knows.

        >>> model.score(frame, frame["Label"])
        """
        return float(np.mean(self.predict(frame) == self.classes_of(labels)))

    def fit(self, *_: object) -> None:
        """scikit-learn takes nothing without it for an estimator."""
        raise InputError("A loaded model is trained already. Wrap it in FrozenEstimator, or use FederatedClassifier.")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier", TargetTags(True), classifier_tags=ClassifierTags(), input_tags=InputTags(allow_nan=True)
        )

    def __reduce__(self) -> tuple:
        """For the workers of `n_jobs`, since a session of ONNX Runtime cannot be copied."""
        return Detector, (self.bundle, self.graph, self._provenance)

    def explain(self, frame: pd.DataFrame) -> shap.Explanation:
        """SHAP values [rows, features, classes]. With the base values, a row's add up to its probabilities.

        Raises InputError as `predict_proba` does.

        >>> shap.plots.waterfall(model.explain(frame[:1])[0, :, 0])
        """
        import shap

        values, layout = self._frame_values(frame), self.bundle.layout
        table, columns = self.match(FrameTable(frame.head(1)))
        shown = frame.iloc[:, list(map(table.names.index, columns.values()))].to_numpy() if layout.categorical else None
        order = self._places.argsort()
        return shap.Explanation(
            self.shap_values(values)[:, :, order],
            base_values=np.tile(self.base_values[order], (len(values), 1)),
            data=values,
            display_data=shown,
            feature_names=list(self.bundle.model.features),
            output_names=self.classes_.tolist(),
        )

    @property
    def base_values(self) -> np.ndarray:
        """[classes]: the mean probabilities from which SHAP values start."""
        return self.probabilities(self.bundle.profile.background).mean(axis=0)

    def shap_values(self, values: np.ndarray) -> np.ndarray:
        """[rows, features, classes]. One seed serves all rows, so that none depends on its neighbours."""
        return permutation_shap(self.probabilities, values, self.bundle.profile.background, [0] * len(values))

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

    def strict_columns(self, table: Table) -> list[str]:
        """Those of a matched table in which text among numbers is an error."""
        names = self.bundle.layout.strict((*self.bundle.model.features, WINDOW))
        return list(filter(None, map(table.find, names)))

    def values(self, batch: pa.RecordBatch, columns: dict[str, str]) -> np.ndarray:
        """float32 [rows, the model's features]."""
        listed = self.bundle.layout.categorical
        return np.column_stack([feature_values(batch[own], listed.get(name)) for name, own in columns.items()])

    def count_rare(self, values: np.ndarray) -> Counter[str]:
        """Feature -> cells with a categorical value that training saw seldom or never."""
        model = self.bundle.model
        return Counter({model.features[column]: cells for column, cells in model.categories.count_rare(values).items()})

    def check_window_rules(self, rules: Iterable[int], title: str) -> None:
        """A model of the publishers' rows has seen both of their sizes."""
        own = self.bundle.layout.window
        if foreign := set(rules) - ({own} if own else {BY_LABEL, SHORT, LONG}):
            raise InputError(
                f"{title}: has {describe_rule(min(foreign))}, but the model was trained on {describe_rule(own)}. "
                f"Give the capture itself, or rows from `fedsharc features --window {own or SHORT}`."
            )

    def _frame_values(self, frame: pd.DataFrame) -> np.ndarray:
        import pandas as pd

        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"The rows are a {type(frame).__name__}. Pass a pandas DataFrame with column names.")
        table, columns = self.match(FrameTable(frame))
        numbers = [own for name, own in columns.items() if name not in self.bundle.layout.categorical]
        window = [name for name in [table.find(WINDOW)] if name and comes_from_packets(self.bundle.layout)]
        batches = [
            piece.parse().checked(table.title, self.strict_columns(table))
            for piece in table.pieces(numbers + window, list(columns.values()))
        ]
        self.check_window_rules(
            (rule for batch in batches for name in window for rule in rules_in(batch[name])), table.title
        )
        return np.concatenate([self.values(batch, columns) for batch in batches])


def load_model(path: str | Path) -> Detector:
    """Open a run's `model` folder, without loading PyTorch. Raises InputError if it is not one, or is damaged.

    >>> model = fedsharc.load_model("run/model")
    """
    # A site's link may move to another model while this one is being read.
    folder = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    return Detector(read_bundle(folder), (folder / GRAPH).read_bytes(), read_provenance(folder))
