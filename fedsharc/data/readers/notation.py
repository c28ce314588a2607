"""How a file writes its numbers."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

# What pandas, R, Zeek, UCI tables and Excel write for an unknown number.
MISSING_CELLS = (
    "",
    "NaN",
    "NA",
    "N/A",
    "NULL",
    "None",
    "<NA>",
    "-",
    "(empty)",
    "?",
    "#N/A",
    "#DIV/0!",
    "#NUM!",
    "#NAME?",
    "#VALUE!",
    "#REF!",
    "#NULL!",
)

_WORDS = dict.fromkeys(map(str.lower, MISSING_CELLS), math.nan) | {"true": 1.0, "false": 0.0}
_WORDS |= {sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")}
_DECIMAL = re.compile(r"[+-]?(?=[.,]?\d)\d*(?P<point>[.,])?\d*(e[+-]?\d+)?", re.ASCII)
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,16}")  # as Argus and tshark write some ports and flags
_IPV4_ADDRESS = re.compile(r"[12]?\d?\d(\.[012]?\d?\d){3}")  # 192.168.100.149 could pass for a grouped number
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,' \u00a0\u202f\u2019])\d{3}((?P=group)\d{3})*((?!(?P=group))(?P<point>[.,])\d+)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Notation:
    """Either sign is empty where the file does not show it. A cell such as 1,234 is then refused."""

    decimal: str = "."
    thousands: str = ""

    @classmethod
    def shown_by(cls, cells: Iterable[str], default: str) -> "Notation":
        """From the cells that only one reading fits, such as 0,5."""
        cells = list(cells)
        shown = filter(None, map(_certain_point, cells))
        # Without a comma anywhere, the first point settles it. A download has hundreds of files to ask this of.
        points = Counter(shown if "," in "".join(cells) else islice(shown, 1))
        if not points:
            return cls(default)
        decimal = points.most_common(1)[0][0]
        return cls(decimal, {".": ",", ",": "."}[decimal] * (len(points) == 1))

    def number(self, cell: str) -> float:
        """Raises ValueError with the end of a sentence about the cell."""
        if cell.isdecimal():
            return float(cell)
        text = _tidy(cell)
        if text in _WORDS:
            return _WORDS[text]
        if _HEXADECIMAL.fullmatch(text):
            return float(int(text, 16))
        if (grouped := _GROUPED.fullmatch(text)) and (
            grouped["point"] or grouped["group"] == self.thousands or grouped["group"] not in ".,"
        ):
            return float(text.replace(grouped["group"], "").replace(",", "."))
        if not (decimal := _DECIMAL.fullmatch(text)):
            raise ValueError("is not a number. Correct the cell, or empty it if the value is unknown")
        if grouped and decimal["point"] != self.decimal:
            raise ValueError(
                "may have a decimal sign or a thousands separator, and the file's first lines do not show which. "
                "Save the file with commas between cells, decimal points and no thousands separators"
            )
        return float(text.replace(",", "."))


def is_missing(cell: str) -> bool:
    return math.isnan(_WORDS.get(_tidy(cell), 0))


def looks_numeric(cell: str) -> bool:
    text = _tidy(cell)
    if is_missing(text) or _IPV4_ADDRESS.fullmatch(text):
        return False
    return bool(text in _WORDS or _DECIMAL.fullmatch(text) or _GROUPED.fullmatch(text) or _HEXADECIMAL.fullmatch(text))


def is_word(cell: str) -> bool:
    """Of a cell that is no number: whether it was not meant as one either, as 12% or 1,234 was."""
    return not re.match(r"\W*\d", cell) or bool(_IPV4_ADDRESS.fullmatch(cell.strip()))


def is_mostly_numbers(cells: Iterable[str]) -> bool:
    """Of those that are not missing. True if all are."""
    filled = [cell for cell in cells if not is_missing(cell)]
    return sum(map(looks_numeric, filled)) >= len(filled) / 2


def _certain_point(cell: str) -> str | None:
    text = _tidy(cell)
    found = _GROUPED.fullmatch(text) or _DECIMAL.fullmatch(text)
    return found["point"] if found else None


def _tidy(cell: str) -> str:
    return cell.strip().lower().replace("\u2212", "-")
