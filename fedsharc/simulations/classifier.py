"""The whole pipeline as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from fedsharc.core.errors import InputError
from fedsharc.data.labels import is_word_for_benign
from fedsharc.data.layouts.drafts import Draft, draft_layout
from fedsharc.data.loader import read_drafted
from fedsharc.data.options import DATAFRAME
from fedsharc.data.parts import TEST, TRAIN, VALIDATION
from fedsharc.data.readers.typed_tables import FrameTable
from fedsharc.detection.detector import Detector
from fedsharc.models.folder import Provenance, to_onnx
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.own_parts import load_own_parts
from fedsharc.server.run_folder import absolute
from fedsharc.shared.own_parts import with_names
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment, assign_rows
from fedsharc.simulations.population import populate

_LABEL, _SITE = "fedsharc label", "fedsharc site"
_FEW_ROWS = 500
_SCORED_ROWS = 100  # the pipeline ends by scoring some rows, and nobody sees that score
_NOT_HERE = (
    "data",
    "test",
    "test_share",
    "label",
    "labels",
    "task",
    "site_column",
    "leave_out",
    "engine",
    "personalise",
)


class FederatedClassifier(ClassifierMixin, BaseEstimator):
    """A simulated federation as a scikit-learn classifier. Its parameters are the settings. It writes no files.

    The classes are the values of `y`, as they are. A DataFrame of a known dataset loses its identifiers and artefacts.
    After `fit`, `selected_features_` names the columns that the model reads, and `feature_importances_` [features]
    holds their shares of the SHAP importance.

    >>> classifier = fedsharc.FederatedClassifier(sites=3, model="tree")
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._settings)

    def set_params(self, **settings: Any) -> Self:
        self._settings = self._settings | settings
        return self

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:
        """`X` is [rows, features]. `sites` [rows] names each row's site; without it, the settings deal the rows.

        An eighth of the rows is held out for validation. Under 500 rows are too few for that, so they are repeated,
        and serve for both. Raises ValueError for wrong input or settings, and RunError if the run fails.

        >>> classifier.fit(frame.drop(columns="Label"), frame["Label"])
        """
        # Imported here because Flower takes seconds to load, which a fitted classifier does not need.
        from fedsharc.server.pipeline import run_pipeline
        from fedsharc.simulations.engines.local_engine import local_federation
        from fedsharc.simulations.pooled.training import library_trainer

        settings = self._resolved(has_sites=sites is not None)
        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(frame, y, sites)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y: has only one class. Give rows of two or more.")
        rows = frame.assign(**{_LABEL: np.array(self._class_names())[labels]})
        if sites is not None:
            rows[_SITE] = column_or_1d(sites).astype(str)
        assignment = self._assign(rows, settings)
        population = populate(assignment, settings := settings.replace(sites=len(assignment.names)))
        with local_federation(population, settings) as federation:
            trainer = library_trainer(population, settings)
            summary, bundle, _ = run_pipeline(federation, settings, population.origin, trainer)
        graph = to_onnx(bundle.model, bundle.layout.categorical)
        self._detector = Detector(bundle, graph, Provenance(name="", run=None, date=None))
        self.selected_features_ = np.array(bundle.model.features)
        importance = pd.Series(summary.delivered.importance.overall, self.selected_features_)
        shares = importance.reindex(frame.columns, fill_value=0).to_numpy()
        self.feature_importances_ = shares / (shares.sum() or 1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`.

        >>> classifier.predict_proba(frame.drop(columns="Label"))
        """
        check_is_fitted(self)
        found = self._detector.predict_proba(self._frame(X, reset=False)).astype(np.float64)
        table = pd.DataFrame(found / found.sum(axis=1, keepdims=True), columns=self._detector.classes_)
        return table.reindex(columns=self._class_names(), fill_value=0).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable value of `y`, [rows].

        >>> classifier.predict(frame.drop(columns="Label"))
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_detector")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = "epsilon" in self._settings
        return tags

    def _resolved(self, has_sites: bool) -> Settings:
        if unusable := [name for name in _NOT_HERE if name in self._settings]:
            raise InputError(f"{unusable[0]}: a classifier has no use for it. Remove it, or call fedsharc.simulate.")
        if "random_state" in self._settings:
            raise InputError("random_state: is called `seed` here. Rename it.")
        chosen = with_names(self._settings) | {"data": DATAFRAME}
        if has_sites:
            chosen = {name: value for name, value in chosen.items() if name != "dirichlet_alpha"}
            chosen |= {"partition": "column", "site_column": _SITE}
        load_own_parts(settings := absolute(resolve_settings(chosen)))
        return settings

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """A DataFrame may hold text. Anything else must be numbers."""
        if isinstance(X, pd.DataFrame) and X.size:
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite=False, dtype=np.float64))
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        return X.set_axis([name.strip() for name in names], axis=1)

    def _class_names(self) -> list[str]:
        """Numbers, since two of the user's labels may differ only in their spelling."""
        return [f"class {index}" for index in range(len(self.classes_))]

    def _assign(self, rows: pd.DataFrame, settings: Settings) -> Assignment:
        names = self._class_names()
        benign = [name for name, label in zip(names, self.classes_, strict=True) if is_word_for_benign(str(label))]
        scored = rows.iloc[np.arange(_SCORED_ROWS) % len(rows)]
        # Every row counts, as in any estimator. A split by values would lose whole patterns where rows repeat.
        is_held_out = np.random.default_rng(settings.split_seed).random(len(rows)) < 1 / 8
        parts = np.r_[np.where(is_held_out, VALIDATION, TRAIN), [TEST] * len(scored)].astype(np.int8)
        if len(rows) < _FEW_ROWS and not settings.is_private:
            copies = -(-max(_FEW_ROWS, 2 * settings.sites * settings.smallest_site) // len(rows))
            sizes = np.array([copies, -(-copies // 4)]) * len(rows)
            parts = np.repeat(np.array([TRAIN, VALIDATION, TEST], np.int8), [*sizes, len(scored)])
            rows = pd.concat([rows] * (sizes.sum() // len(rows)))
        tables = [FrameTable(rows, "X"), FrameTable(scored, "X")]
        layout = draft_layout(tables, _LABEL, settings.layout, settings.site_column).layout
        layout = layout.replace(labels={name: (name,) for name in names}, spellings={}, benign="".join(benign[:1]))
        return assign_rows(
            read_drafted(Draft(layout), tables, 1, settings.data_options),
            settings,
            None if settings.is_private else parts,
        )
