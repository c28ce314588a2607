"""The contract that every model keeps, for the tests of a user's own."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fedsharc.core.errors import InputError
from fedsharc.core.hardware import Hardware
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.own_parts import with_names
from fedsharc.simulations.simulation import simulate

_CLASSES = np.array(["normal", "A", "B", "C"])
_MIN_MACRO_F1 = 0.8
_TOLERANCE = 1e-3
_SMALL = {"network": {"rounds": 4, "warm_start_steps": 200}, "boosting": {"rounds": 8}}


def check_model(model: Any, **settings: Any) -> None:
    """Trains `model` on a small synthetic table, and checks all that a run asks of it. It takes some seconds.

    `model` is a `TorchModel`, a file or a built-in model's name. `settings` are those that it should work with, such
    as `epsilon`. It must learn planted classes, be retrained on fewer features, give the same result in ONNX and for a
    row alone, and have SHAP values that add up. Raises AssertionError with the first fault.

    >>> fedsharc.testing.check_model("tree")
    """
    chosen = {"model": model, "sites": 2, "top_k": 8, "figure_files": False} | settings
    if "epsilon" not in settings:
        chosen = (
            _SMALL.get(resolve_settings(with_names({"model": model})).spec.kind, {}) | {"selector": "none"} | chosen
        )
    rows, unseen = _planted_table(4000, 0), _planted_table(200, 1)
    with TemporaryDirectory() as scratch:
        columns, labels = list(rows.columns[:-1]), "".join(f'{name} = ["{name}"]\n' for name in _CLASSES)
        described = f'label_column = "label"\nbenign = "normal"\ncolumns = {columns}\n[labels]\n{labels}'
        (layout := Path(scratch, "planted.toml")).write_text(described, encoding="utf-8")
        try:
            run = simulate(rows, out=Path(scratch, "run"), layout=str(layout), **chosen)
        except InputError as error:
            raise AssertionError(str(error)) from error
        detector = run.model
    if run.scores.macro_f1 < _MIN_MACRO_F1 and "epsilon" not in settings:
        raise AssertionError(f"It does not learn: macro-F1 {run.scores.macro_f1:.2f} on easy synthetic rows.")
    values = unseen[detector.feature_names_in_].to_numpy(np.float32)
    exported, explained = detector.probabilities(values), detector.explain(unseen[:3])
    pairs = {
        "Its ONNX graph differs from it": (exported, detector.bundle.model.probabilities(values, Hardware())),
        "A row's result depends on its batch": (exported[:1], detector.probabilities(values[:1])),
        "Its SHAP values do not add up": (
            explained.values.sum(axis=1) + explained.base_values,
            detector.predict_proba(unseen[:3]),
        ),
    }
    for fault, (found, expected) in pairs.items():
        if not np.allclose(found, expected, atol=_TOLERANCE):
            raise AssertionError(f"{fault}, by up to {np.abs(found - expected).max():.2g}.")


def _planted_table(rows: int, seed: int) -> pd.DataFrame:
    """Noise, in which each attack raises one column, and some cells are missing."""
    rng = np.random.default_rng(seed)
    labels, values = rng.choice(len(_CLASSES), rows, p=[0.4, 0.25, 0.2, 0.15]), rng.normal(size=(rows, 12))
    values[labels > 0, labels[labels > 0]] += 5
    values[::9, -1] = np.nan
    return pd.DataFrame(values, columns=list("abcdefghijkl")).assign(label=_CLASSES[labels])
