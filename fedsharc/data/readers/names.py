"""Names as they are compared: without what differs between copies of one file."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

BENIGN_WORDS = ("benign", "normal", "benigntraffic", "legitimate")
_FILLER = ("train", "training", "test", "testing", "traffic", "attack", "attacks", "part", "data", "pcap", "csv")
_MANGLED = "\xef\xbf\xbd"  # U+FFFD after a second wrong encoding, which NFKC would turn into a fraction
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?")


@lru_cache(maxsize=2**14, typed=True)
def plain(name: object) -> str:
    """Without case, spaces and punctuation, nor the Latin-1 characters that a wrong encoding leaves behind."""
    text = normalize("NFKC", re.sub(r"[\x80-\xff]", "", normalize("NFC", str(name)))).lower()
    return re.sub(r"[\W_]", "", text) or str(name).strip()


def plain_value(cell: str) -> str:
    """A categorical cell without case and padding. 17, 17.0 and 17,0 are one value."""
    text = normalize("NFKC", cell.replace(_MANGLED, "\ufffd")).strip().strip("'\"").lower()
    return f"{float(text.replace(',', '.')) + 0:.7g}" if _NUMBER.fullmatch(text) else text


@lru_cache(maxsize=2**14)
def plain_label(cell: str) -> str:
    """As `plain`, except that a number keeps its sign and its point."""
    value = plain_value(cell)
    return value if _NUMBER.fullmatch(value) else plain(value)


def unique_names(header: Sequence[str]) -> tuple[str, ...]:
    """Empty and repeated names as pandas writes them, so that a copy that went through it has the same."""
    names = [cell if cell.strip() else f"Unnamed: {place}" for place, cell in enumerate(header)]
    taken = set[str]()
    # By name, so that bytes< and bytes>, which differ only in punctuation, are told apart in any order.
    for place in sorted(range(len(names)), key=lambda place: names[place].strip().lower()):
        first, copies = names[place], 0
        while plain(names[place]) in taken:
            copies += 1
            names[place] = f"{first}.{copies}"
        taken.add(plain(names[place]))
    return tuple(names)


def name_words(name: str) -> str:
    """What a file's or folder's name says of its rows: DDoS-ICMP2_train gives DDoS ICMP."""
    words = (word.rstrip("0123456789") for word in re.split(r"[\W_]+", name))
    return " ".join(word for word in words if word and word.lower() not in _FILLER)


def label_in_name(file: Path) -> str:
    """Where no layout lists the labels: the file's own words, or else its folder's."""
    stem = Path(file.name.removesuffix(".gz")).stem
    own, folder = name_words(stem), name_words(file.absolute().parent.name)
    if (words := set(own.lower().split())) & set(BENIGN_WORDS) and not words & {"not", "non", "no"}:
        return BENIGN_WORDS[0]
    return own or re.sub(r"[\W\d_]+$", "", stem) or folder


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
