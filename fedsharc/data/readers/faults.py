"""What is wrong in a table. Reading goes on past it, since the column may be dropped or turn out to be text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fedsharc.core.errors import InputError

LINES = ""  # in place of a column, for lines that cannot be split into the header's cells
_MAX_SHOWN = 20


class Fault(NamedTuple):
    """Of one column."""

    first: str  # its place, what is wrong there, and the remedy
    cells: int
    words: int = 0  # those of the cells that are text, and not a spoilt number
    examples: Sequence[str] = ()  # the first few different ones

    def plus(self, later: "Fault") -> "Fault":
        return Fault(
            self.first,
            self.cells + later.cells,
            self.words + later.words,
            [*dict.fromkeys([*self.examples, *later.examples])][:3],
        )


def joined(parts: Iterable[Mapping[str, Fault]]) -> dict[str, Fault]:
    found = dict[str, Fault]()
    for part in parts:
        for name, fault in part.items():
            found[name] = found[name].plus(Fault(*fault)) if name in found else Fault(*fault)
    return found


def described(title: str, faults: Iterable[Fault]) -> list[str]:
    return [
        f"{title}, {fault.first}." + f" There are {fault.cells - 1:,} more like it." * (fault.cells > 1)
        for fault in faults
    ]


def raise_all(problems: list[str]) -> None:
    if problems:
        more = [f"And {len(problems) - _MAX_SHOWN:,} more."] * (len(problems) > _MAX_SHOWN)
        raise InputError("\n".join([*problems[:_MAX_SHOWN], *more]))
