"""Completes a layout whose columns were guessed, from a sample of its rows."""

from collections import Counter

import numpy as np
import pandas as pd

from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.categories import EMPTY, MAX_LISTED
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.layouts.leakage_checks import find_leaks
from fedsharc.data.readers.names import plain_value


def screen_columns(layout: Layout, sample: pd.DataFrame, labels: np.ndarray) -> tuple[Layout, list[str]]:
    """The layout without the columns that give the label away, and notes on what was found."""
    suspects = find_leaks(sample.drop(columns=list(layout.artefacts)), labels, layout)
    listed = {
        remedy: {name: found.reason for name, found in suspects.items() if found.remedy == remedy}
        for remedy in ("identifiers", "artefacts", "keep")
    }
    columns = tuple(name for name in layout.columns if name not in listed["identifiers"])
    screened = layout.replace(
        columns=columns,
        identifiers=layout.identifiers | listed["identifiers"],
        artefacts=layout.artefacts | listed["artefacts"],
        categorical={
            name: values or _common_values(sample[name])
            for name, values in layout.categorical.items()
            if name in columns
        },
    )
    notes = [
        f"The column {name} {reason}. It was kept: check that it is a feature."
        for name, reason in listed["keep"].items()
    ]
    return screened, notes


def _common_values(cells: pd.Series) -> tuple[str, ...]:
    """The list goes into the model folder, so it holds no value of only a few rows."""
    counts = Counter[str]()
    for text, rows in cells.value_counts().items():
        counts[plain_value(text)] += rows
    return tuple(
        sorted(value for value, rows in counts.most_common(MAX_LISTED) if rows >= MIN_ROWS and value not in EMPTY)
    )
