"""An order for each categorical column's values, so that every later stage can treat the column as a number."""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Record
from fedsharc.data.readers.categories import CODES, UNUSED_CODE

NO_PLACE = 255
_MAX_PLACES = 254  # and one for the rare values


class CategoryEncoder(Record):
    # For each column: uint8 [CODES], each code's place, or None for a numeric column. Empty if all are numeric.
    places: tuple[np.ndarray | None, ...] = ()

    def select(self, columns: Sequence[int]) -> "CategoryEncoder":
        return CategoryEncoder(places=tuple(self.places[column] for column in columns)) if self.places else self

    def beside(self, other: "CategoryEncoder", own_columns: int, other_columns: int) -> "CategoryEncoder":
        if not (self.places or other.places):
            return self
        return CategoryEncoder(
            places=(self.places or (None,) * own_columns) + (other.places or (None,) * other_columns)
        )

    def count_rare(self, values: np.ndarray) -> dict[int, int]:
        """For each categorical column, the cells whose value training saw seldom or never."""
        ordered = {column: places for column, places in enumerate(self.places) if places is not None}
        return {
            column: int(
                (places[values[:, column][~np.isnan(values[:, column])].astype(int)] == places[UNUSED_CODE]).sum()
            )
            for column, places in ordered.items()
        }

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The values with each code replaced by its place, or by NaN if it has none."""
        values = values.copy() if self.places else values
        for column, places in enumerate(self.places):
            if places is not None:
                codes = np.nan_to_num(values[:, column]).astype(int)
                is_missing = np.isnan(values[:, column]) | (places[codes] == NO_PLACE)
                values[:, column] = np.where(is_missing, np.nan, places[codes])
        return values


def fit_category_order(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each code's place, and a code for each place, from the training rows [classes, CODES].

    Values with a like mix of classes become neighbours: they are sorted along the first principal component of
    those mixes. The rare values, and so those that no site saw, share one place, or count as missing where even
    together they have under MIN_ROWS rows.
    """
    rows = counts.sum(axis=0)
    common = np.argsort(-rows, kind="stable")[:_MAX_PLACES]
    codes = np.sort(common[rows[common] >= MIN_ROWS])
    grouped, rare = counts[:, codes], counts.sum(axis=1) - counts[:, codes].sum(axis=1)
    if pools_rare := rare.sum() >= MIN_ROWS:
        codes, grouped = np.append(codes, UNUSED_CODE), np.column_stack([grouped, rare])
    codes = codes[np.argsort(_first_component(grouped), kind="stable")] if len(codes) else codes
    places = np.full(CODES, np.argmax(codes == UNUSED_CODE) if pools_rare else NO_PLACE, np.uint8)
    places[codes] = np.arange(len(codes))
    return places, codes


def _first_component(counts: np.ndarray) -> np.ndarray:
    # A class weighs as the square root of its size, as it does in the bins of a numeric column.
    mass = counts / np.sqrt(np.maximum(counts.sum(axis=1, keepdims=True), 1))
    weights = mass.sum(axis=0)
    mixes = mass / weights
    centred = mixes - np.average(mixes, axis=1, weights=weights, keepdims=True)
    direction = np.linalg.eigh((centred * weights) @ centred.T)[1][:, -1]
    # The sign of an eigenvector, and its last digits, differ between machines.
    sign = np.sign(direction[np.argmax(np.abs(direction).round(9))])
    return (sign * direction @ mixes).round(9)
