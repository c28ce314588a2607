"""Columns that would let a model score well without learning anything about traffic."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.core.limits import MIN_ROWS
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.readers.categories import EMPTY, MAX_LISTED
from fedsharc.data.readers.names import plain, plain_value

_NEARLY_ALL = 0.99
_CLOCK_NAME = re.compile(r"ts|time|date|datetime|epoch|.*timestamp.*|[sl]time|(flow)?(start|end)time|(first|last)seen")
_ROW_NUMBER_NAME = re.compile(r"unnamed\d+|index|level0|row|row(id|no|num|number)|no|id")
_ID_NAME = re.compile(r"(.*[ _.-])?(?i:u?u?id)|.*[a-z]I[dD]")
_PORT_NAME = re.compile(r"(l4|tcp|udp)?(s|d|ds|src|dst|dest|source|destination)port|id(orig|resp)p")
_LABEL_NAME = re.compile(
    r"label.*|.*label|class|target|(sub)?cat(egory)?|attack(cat|category|type|name)?|(is)?(attack|malicious|anomaly)"
)
_DATE = r"\d{4}-\d\d-\d\d|\d{1,2}[/.]\d{1,2}[/.]\d{4}|\d{1,2}:\d\d:\d\d(?!:)"
_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7}$|([0-9a-f]{2}-){5}[0-9a-f]{2}$"


@dataclass(frozen=True)
class Leak:
    reason: str
    remedy: Literal["identifiers", "artefacts", "keep"]  # where a layout should list it, unless it may be a feature


def find_leaks(sample: pd.DataFrame, labels: np.ndarray, layout: Layout) -> dict[str, Leak]:
    """`sample` holds rows in file order, with texts in its categorical columns and floats in the others."""
    is_benign = np.array([name == layout.benign for name in layout.class_of_label("category").values()])[labels]
    found = {name: _leak_in(str(name), cells, labels, is_benign) for name, cells in sample.items()}
    return {name: suspicion for name, suspicion in found.items() if suspicion}


def _leak_in(name: str, cells: pd.Series, labels: np.ndarray, is_benign: np.ndarray) -> Leak | None:
    is_text = cells.dtype.kind != "f"
    filled = cells[cells != ""] if is_text else cells.dropna()
    if not len(filled):
        # A delimiter at the end of each line makes one.
        return Leak("is empty and has no name", "identifiers") if name.startswith("Unnamed: ") else None
    if _CLOCK_NAME.fullmatch(plain(name)) or (_matches(filled, _DATE) if is_text else _is_clock(filled.to_numpy())):
        return Leak("looks like a clock", "identifiers")
    if _ROW_NUMBER_NAME.fullmatch(plain(name)) or (not is_text and _is_row_number(filled.to_numpy())):
        return Leak("looks like a row number", "identifiers")
    if is_text and _matches(filled, _ADDRESS):
        return Leak("looks like an address", "identifiers")
    if _ID_NAME.fullmatch(name) or (is_text and filled.nunique() > max(len(filled) / 2, MIN_ROWS)):
        return Leak("looks like an identifier", "identifiers")
    if is_named_like_a_label(name) or _is_label_copy(cells, labels, is_benign):
        return Leak("looks like a copy of the label", "identifiers")
    if _PORT_NAME.fullmatch(plain(name)):
        return Leak("looks like a port number", "artefacts")
    if not is_text and _sorts_the_labels(cells.to_numpy(), labels):
        return Leak("tells the label almost without fail", "keep")
    return None


def is_named_like_a_label(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(plain(name)))


def _matches(texts: pd.Series, pattern: str) -> bool:
    matcher, distinct = re.compile(pattern, re.IGNORECASE), texts.drop_duplicates().head(1000)
    return sum(bool(matcher.match(text.strip())) for text in distinct) > 0.7 * len(distinct)


def _is_clock(values: np.ndarray) -> bool:
    """Huge values that lie in a few narrow bands, as a time since 1970 does in any unit, even after averaging."""
    huge = values[values > 5e7]
    if len(huge) < max(len(values) / 4, MIN_ROWS):
        return False
    since_2000 = any(((huge > 9.5e8 * unit) & (huge < 4e9 * unit)).all() for unit in (1, 1e3, 1e6, 1e9))
    bands = np.sort(np.unique(np.round(np.log(huge) / 0.01), return_counts=True)[1])[::-1]
    # A rate can sit at a few huge values too, but its other rows spread below them.
    is_narrow = bands[:4].sum() >= 0.95 * len(huge) and np.mean((values > 1e4) & (values <= 5e7)) < 0.01
    return bool(is_narrow) and (since_2000 or len(np.unique(huge)) > 1)


def _is_row_number(values: np.ndarray) -> bool:
    """Whole numbers that count up through each file, or that do not repeat and leave few gaps."""
    if len(values) < MIN_ROWS or (values != np.round(values)).any():
        return False
    counts_up = np.mean(np.diff(values) > 0) >= 0.9
    return bool(counts_up or (len(np.unique(values)) == len(values) and np.ptp(values) < 1.5 * len(values)))


def _is_label_copy(cells: pd.Series, labels: np.ndarray, is_benign: np.ndarray) -> bool:
    """The same label under other names, a coarser one that still sets benign rows apart, or a finer one."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    # A sensor's alert, signature or severity: one value, or none, on the benign rows and on no others.
    if is_benign.any() and _decides(
        (codes == np.bincount(codes[is_benign]).argmax()).astype(int), is_benign.astype(int)
    ):
        return True
    if len(values) > len(cells) / 10:
        return False
    # A flag that one attack alone sets follows from the label too, but it is a feature.
    if _decides(labels, codes) and (_decides(codes, labels) or _decides(codes, is_benign.astype(int))):
        return True
    # A real quantity can decide the label as well, so a finer label must be text or a run of small numbers.
    is_code = cells.dtype.kind != "f" or (
        (values == np.round(values)).all() and values.max() - values.min() < 1.5 * len(values) < 96
    )
    return bool(is_code) and _decides(codes, labels)


def _decides(cause: np.ndarray, effect: np.ndarray) -> bool:
    """Whether knowing `cause` removes nearly all the errors of guessing the commonest `effect`."""
    errors_without = len(effect) - np.bincount(effect).max()
    pairs = pd.DataFrame({"cause": cause, "effect": effect}).value_counts()
    errors_with = len(effect) - pairs.groupby(level="cause").max().sum()
    return errors_without >= MIN_ROWS and errors_with <= (1 - _NEARLY_ALL) * errors_without


def _sorts_the_labels(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows that are neighbours in this column nearly always share their label."""
    shuffle = np.random.default_rng(0).permutation(len(values))
    in_order = labels[shuffle][np.argsort(values[shuffle], kind="stable")]
    class_rows = np.unique(labels, return_counts=True)[1]
    by_chance = len(labels) - np.square(class_rows).sum() / len(labels)
    changes = np.count_nonzero(np.diff(in_order)) - (len(class_rows) - 1)
    return by_chance >= MIN_ROWS and changes <= 0.05 * by_chance


def screen_columns(layout: Layout, sample: pd.DataFrame, labels: np.ndarray) -> tuple[Layout, list[str]]:
    """The layout without those of the sample's columns that give the label away, and notes on what was found."""
    leaks = find_leaks(sample.drop(columns=list(layout.artefacts), errors="ignore"), labels, layout)
    listed = {
        remedy: {name: found.reason for name, found in leaks.items() if found.remedy == remedy}
        for remedy in ("identifiers", "artefacts", "keep")
    }
    columns = tuple(name for name in layout.columns if name not in listed["identifiers"])
    screened = layout.replace(
        columns=columns,
        identifiers=layout.identifiers | listed["identifiers"],
        artefacts=layout.artefacts | listed["artefacts"],
        categorical={
            name: values or (_common_values(sample[name]) if name in sample else ())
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
