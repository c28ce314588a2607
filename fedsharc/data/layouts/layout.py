"""What a dataset's columns and labels mean. Each layout is a TOML file; the manual describes the keys."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LABELS
from fedsharc.core.records import Names, Record, listed, optional
from fedsharc.core.toml_files import explaining_faults, read_toml
from fedsharc.data.readers.categories import MAX_LISTED
from fedsharc.data.readers.names import plain, plain_label

Task = Literal["binary", "category", "fine"]

ATTACK = "Attack"
PACKET_LAYOUT = "ciciot2023-39"  # the one whose columns can be computed from packets
DEVICE_LAYOUT = "devices"  # of rows for each local device and period
TIME, SOURCE, DESTINATION, WINDOW = "time", "src_ip", "dest_ip", "window_size"  # beside them, in rows from a capture
PART = "part"  # beside device rows among which attacks were injected
_COLUMN_TABLES = ("identifiers", "artefacts", "categorical")
_FOLDER = files(__package__)


class Layout(Record):
    name: str = "custom"
    label_column: Names = Field(min_length=1)  # the first of these that a table has
    label_detail: Names = optional(())  # likewise, a column that says which attack it is
    columns: Names = ()  # the features and the artefacts; empty: found in the table
    labelled_by_name: bool = False  # a file without that column takes its label from its name or its folder's
    header: Names = ()  # for files that have none
    categorical: dict[str, Names] = Field(default_factory=dict)  # column -> values with a code of their own
    artefacts: dict[str, str] = Field(default_factory=dict)  # column -> why it is dropped unless asked for
    identifiers: dict[str, str] = Field(default_factory=dict)  # column -> why it never reaches a model
    synonyms: tuple[Names, ...] = optional(())  # groups of names for one column
    unclean: Names = optional(())  # columns of numbers in which any text is a missing value
    name_columns: dict[str, str] = optional({})  # column -> a regular expression that finds it in the file's path
    benign: str = ""  # a category
    labels: dict[str, Names] = Field(default_factory=dict)  # category -> its fine labels; empty: found in the table
    spellings: dict[str, str] = Field(default_factory=dict)  # another spelling, with * for any text -> a label
    official_test: str = ""  # the file in a download that holds the publishers' test rows
    ignored_files: dict[str, str] = Field(default_factory=dict)  # file in a download -> why it is passed over
    caveat: str = ""
    window: int = Field(0, ge=0)  # packets in each row, if `fedsharc features` made them; 0: the publishers' rule
    descriptions: dict[str, str] = Field(default_factory=dict)  # column -> its meaning in plain words

    @model_validator(mode="before")
    @classmethod
    def _spell_empty_labels(cls, fields: Any) -> Any:
        """An empty label needs a name to go by, and takes its category's."""
        if not isinstance(fields, dict) or not isinstance(fields.get("labels"), dict):
            return fields
        for category, labels in fields["labels"].items():
            if "" in listed(labels):
                labels = [label for label in listed(labels) if label != ""] or [category]
                spellings = {"": category} | dict(fields.get("spellings", {}))
                fields = fields | {"labels": fields["labels"] | {category: labels}, "spellings": spellings}
        return fields

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        fine = [label for labels in self.labels.values() for label in labels]
        if empty := [category for category, labels in self.labels.items() if not labels]:
            raise ValueError(f"labels.{empty[0]}: the list is empty. Name its labels")
        if len(set(map(plain_label, fine))) < len(fine):
            raise ValueError("labels: a label is listed twice. Give each one category")
        if len(fine) > MAX_LABELS:
            raise ValueError(f"labels: there are {len(fine)}, and the limit is {MAX_LABELS}. Merge some as spellings")
        if self.labels and self.benign and self.benign not in self.labels:
            raise ValueError(f"benign: '{self.benign}' is not a category. Choose from {', '.join(self.labels)}")
        if unknown := self.labels and set(self.spellings.values()) - {*fine, *self.labels}:
            raise ValueError(f"spellings: '{min(unknown)}' is not under [labels]. Add it there")
        if both := set(map(plain, self.columns)) & set(map(plain, (*self.label_column, *self.identifiers))):
            raise ValueError(f"columns: '{min(both)}' is also the label or an identifier. List it once")
        for column, pattern in self.name_columns.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"name_columns.{column}: is no regular expression ({error}). Correct it") from error
        if long := [name for name, values in self.categorical.items() if len(values) > MAX_LISTED]:
            raise ValueError(f"categorical.{long[0]}: lists over {MAX_LISTED} values. Keep the commonest")
        return self

    @property
    def is_of_devices(self) -> bool:
        return self.name == DEVICE_LAYOUT

    @property
    def known_columns(self) -> set[str]:
        """The plain names of all that it says anything about."""
        return set(map(plain, (*self.columns, *self.identifiers, *self.label_column, *self.label_detail)))

    def with_columns(self, columns: Sequence[str]) -> "Layout":
        kinds = {
            key: {name: each for name, each in getattr(self, key).items() if name in columns}
            for key in ("artefacts", "categorical")
        }
        return self.replace(columns=tuple(columns), **kinds)

    def strict(self, columns: Iterable[str]) -> list[str]:
        """Those in which text among numbers is a fault."""
        return [name for name in columns if not any(matches(pattern, name) for pattern in self.unclean)]

    def column_from_path(self, column: str, file: str) -> str:
        """The pattern's first group that matches, at its last place in the path. Empty without one."""
        pattern = next(each for name, each in self.name_columns.items() if plain(name) == plain(column))
        *_, found = None, *re.finditer(pattern, Path(file).absolute().as_posix())
        return next(filter(None, (*found.groups(), found[0])), "") if found else ""

    def kept_columns(self, keep_artefacts: bool) -> tuple[str, ...]:
        return tuple(name for name in self.columns if keep_artefacts or name not in self.artefacts)

    @property
    def label_names(self) -> tuple[str, ...]:
        """All that a row may be labelled: the fine labels and the categories."""
        return tuple(self.class_of_label("category"))

    def classes(self, task: Task) -> tuple[str, ...]:
        """Every class of the task, whether or not any site holds it."""
        known = self.class_of_label(task)
        return tuple(dict.fromkeys(known[label] for labels in self.labels.values() for label in labels))

    def class_of_label(self, task: Task) -> dict[str, str]:
        """Label -> class. A category's name serves as a label too, unless it leaves the fine label open."""
        classes = {}
        for category, labels in self.labels.items():
            is_benign = category == self.benign
            for label in labels:
                names = {"binary": ATTACK, "category": category, "fine": label}
                classes[label] = self.benign if is_benign else names[task]
            if is_benign or task != "fine" or len(labels) == 1:
                classes.setdefault(category, classes[labels[0]])
        return classes

    def find_labels(self, texts: Iterable[str]) -> list[str | None]:
        """The layout's own spelling of each label, or None where it has no such label."""
        known = {plain_label(label): label for label in reversed(self.label_names)}
        known |= {plain_label(spelling): label for spelling, label in self.spellings.items()}
        patterns = {spelling: label for spelling, label in self.spellings.items() if "*" in spelling}
        return [
            known.get(plain_label(text)) or next((patterns[each] for each in patterns if matches(each, text)), None)
            for text in texts
        ]

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_defaults=True))


def matches(pattern: str, text: str) -> bool:
    """Whatever the case and the punctuation, with * for any text."""
    return fnmatchcase(plain(text), "*".join(re.sub(r"\W", "", plain(part)) for part in pattern.split("*")))


def load_layout(name: str) -> Layout:
    """A built-in layout by its name, or a TOML file by its path."""
    built_in = {layout.name: layout for layout in built_in_layouts()}
    if name in built_in:
        return built_in[name]
    if not name.lower().endswith(".toml"):
        raise InputError(f"layout: should be a .toml file or one of {', '.join(built_in)}, not '{name}'.")
    with explaining_faults(Layout, lambda _: name):
        return _build({"name": Path(name).stem} | read_toml(Path(name)))


@cache
def built_in_layouts() -> tuple[Layout, ...]:
    names = sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir() if file.name.endswith(".toml"))
    return tuple(map(_built_in, names))


def _build(fields: dict[str, Any]) -> Layout:
    """A user's layout. `extends` names a built-in one, whose keys hold where this one gives none."""
    own = Layout(**{"label_column": "unused"} | {key: fields[key] for key in _COLUMN_TABLES if key in fields})
    if base := fields.pop("extends", None):
        if base not in (built_in := {layout.name: layout for layout in built_in_layouts()}):
            raise InputError(f"layout: extends '{base}', which is not built in. Choose from {', '.join(built_in)}.")
        inherited, dropped = dict(built_in[base]), set(map(plain, own.identifiers))
        inherited["columns"] = [name for name in inherited["columns"] if plain(name) not in dropped]
        # Merged, or else naming one more column to drop would bring the built-in ones back.
        fields = inherited | fields | {key: inherited[key] | getattr(own, key) for key in _COLUMN_TABLES}
    layout = Layout(**fields)
    spelled = {plain(name): name for name in layout.columns}
    for key in ("artefacts", "categorical") if spelled else ():
        if unknown := [name for name in getattr(own, key) if plain(name) not in spelled]:
            raise InputError(f"layout: {key}.{unknown[0]} is not among its columns. Add it there, or remove it.")
        respelled = {
            spelled[plain(name)]: value for name, value in getattr(layout, key).items() if plain(name) in spelled
        }
        layout = layout.replace(**{key: respelled})
    return layout


def _built_in(name: str) -> Layout:
    """Its file may extend another, as a user's does, and may give a header in place of the columns."""
    fields: dict[str, Any] = {"name": name, "extends": name}
    while base := fields.pop("extends", None):
        inherited = tomllib.loads((_FOLDER / f"{base}.toml").read_text(encoding="utf-8"))
        fields = inherited | fields | {key: inherited.get(key, {}) | fields.get(key, {}) for key in _COLUMN_TABLES}
    layout = Layout(**fields)
    others = set(map(plain, (*layout.label_column, *layout.label_detail, *layout.identifiers)))
    return layout.with_columns(layout.columns or [name for name in layout.header if plain(name) not in others])
