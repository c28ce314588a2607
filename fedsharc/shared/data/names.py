"""Names as they are compared: without what differs between copies of one file."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?")


def plain(name: object) -> str:
    """Without case, spaces and punctuation, nor the Latin-1 characters that a wrong encoding leaves behind."""
    return re.sub(r"[\W_\x80-\xff]", "", str(name).lower()) or str(name).strip()


def plain_value(cell: str) -> str:
    """A categorical cell without case and padding. 17, 17.0 and 17,0 are one value."""
    text = cell.strip().strip("'\"").lower()
    return f"{float(text.replace(',', '.')) + 0:.7g}" if _NUMBER.fullmatch(text) else text


def plain_label(cell: str) -> str:
    """As `plain`, except that a number keeps its sign and its point."""
    value = plain_value(cell)
    return value if _NUMBER.fullmatch(value) else plain(value)


def unique_names(header: Iterable[str]) -> tuple[str, ...]:
    """Empty and repeated names as pandas writes them, so that a copy that went through it has the same."""
    names: dict[str, str] = {}
    for place, cell in enumerate(header):
        name = first = cell if cell.strip() else f"Unnamed: {place}"
        copies = 0
        while plain(name) in names:
            copies += 1
            name = f"{first}.{copies}"
        names[plain(name)] = name
    return tuple(names.values())
