"""What a dataset's columns and labels mean. Each layout is a TOML file in `layouts/`."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from fedsharc.shared.errors import InputError
from fedsharc.shared.records import Record

Task = Literal["binary", "category", "fine"]

ATTACK = "Attack"
_LAYOUTS = ("ciciot2023-39", "ciciot2023-46")


def plain(name: object) -> str:
    """A column name or label without what differs between copies of a file: case, spaces, punctuation."""
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


class Layout(Record):
    name: str
    columns: tuple[str, ...]
    label_column: str
    benign: str
    categories: dict[str, tuple[str, ...]]  # category -> its fine labels
    spellings: dict[str, str]  # another spelling -> a category or fine label
    artefacts: dict[str, str]  # column -> why it gives the label away
    caveat: str

    def kept_columns(self, keep_artefacts: bool) -> tuple[str, ...]:
        return tuple(name for name in self.columns if keep_artefacts or name not in self.artefacts)

    def classes(self, task: Task) -> tuple[str, ...]:
        """Every class of the task, whether or not any site holds it."""
        known = self.class_of_label(task)
        return tuple(dict.fromkeys(known[label] for labels in self.categories.values() for label in labels))

    def class_of_label(self, task: Task) -> dict[str, str]:
        """Label -> class. A category's name serves as a label too, except in the fine task."""
        classes = {}
        for category, labels in self.categories.items():
            is_benign = category == self.benign
            for label in labels:
                names = {"binary": ATTACK, "category": category, "fine": label}
                classes[label] = self.benign if is_benign else names[task]
            if is_benign or task != "fine":
                classes[category] = classes[labels[0]]
        return classes

    def find_label(self, text: object) -> str | None:
        """The layout's own spelling of a label, or None if it has no such label."""
        known = {plain(label): label for label in self.class_of_label("category")}
        known |= {plain(spelling): label for spelling, label in self.spellings.items()}
        return known.get(plain(text))


@cache
def load_layout(name: str) -> Layout:
    fields = _read_toml(name)
    return Layout(**_read_toml(fields.pop("labels")), **fields)


@cache
def numeric_columns() -> frozenset[str]:
    """The plain names of every layout's feature columns."""
    return frozenset(plain(column) for name in _LAYOUTS for column in load_layout(name).columns)


def closest_layout(columns: Iterable[object]) -> Layout:
    present = {plain(column) for column in columns}
    return min(map(load_layout, _LAYOUTS), key=lambda layout: len(present ^ set(map(plain, layout.columns))))


def recognise(columns: Iterable[object], source: str) -> Layout:
    """The layout whose columns these are. Their order, and extra columns, do not matter."""
    present = {plain(column) for column in columns}
    layout = closest_layout(present)
    missing = [name for name in layout.columns if plain(name) not in present]
    if len(missing) > len(layout.columns) / 2:
        raise InputError(
            f"{source}: the header is not that of a known layout ({', '.join(_LAYOUTS)}). "
            "Give a comma-separated CICIoT2023 table whose first line names its columns."
        )
    if missing:
        raise InputError(
            f"{source}: looks like {layout.name} but lacks the columns {', '.join(missing)}. "
            "Export the table again with all its columns."
        )
    return layout


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "layouts" / f"{name}.toml").read_text(encoding="utf-8"))
