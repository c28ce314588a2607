"""A categorical cell's code. It depends on the layout alone, so sites agree on it without showing their values."""

import math
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from fedsharc.data.readers.names import plain_value

MAX_LISTED = 256
_SMALL_NUMBERS = 256  # protocol numbers and flag bytes each have a code of their own
_BUCKETS = 511
EMPTY = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")  # as for pandas, so that a file and its frame agree
UNUSED_CODE = MAX_LISTED + _SMALL_NUMBERS + _BUCKETS  # stands for "some rare value" in made-up rows
CODES = UNUSED_CODE + 1


def category_codes(cells: Iterable[str], listed: Sequence[str]) -> np.ndarray:
    """float32, and NaN for an empty cell. A value that the layout does not list falls into a hash bucket."""
    own = dict.fromkeys(EMPTY, math.nan) | {str(number): MAX_LISTED + number for number in range(_SMALL_NUMBERS)}
    own |= {plain_value(value): code for code, value in enumerate(listed)}
    return np.array(
        [own.get(value, UNUSED_CODE - 1 - zlib.crc32(value.encode()) % _BUCKETS) for value in map(plain_value, cells)],
        np.float32,
    )
