"""Each row's label: from its cell or its file's name, and in the layout's spelling."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LABELS
from fedsharc.data.cache.segments import StoredTable
from fedsharc.data.layouts.layout import ATTACK, Layout, Task
from fedsharc.data.layouts.recognition import Draft
from fedsharc.data.readers.names import plain, plain_label, plain_value
from fedsharc.data.readers.notation import is_missing, looks_numeric
from fedsharc.data.readers.tables import Table

_BENIGN_NAMES = ("benign", "normal", "benigntraffic", "legitimate")
_NEGATIONS = ("ab", "il", "non", "not", "un")
_NO_ATTACK = re.compile(
    r"0|-|false|no|none|ok|good|safe|clean|harmless|background|unlabell?ed|(no|non|not)(attack|malicious|anomal|threat).*"
)
_MAX_NAMED = 10  # unknown labels; the rest are counted together


@dataclass(frozen=True)
class LabelPlace:
    """A table's label column, or else the one label of all its rows."""

    column: str = ""
    label: str = ""

    @classmethod
    def find(cls, table: Table, layout: Layout) -> "LabelPlace":
        if column := next(filter(None, map(table.find, layout.label_column)), None):
            return cls(column=column)
        if layout.labelled_by_name and (label := _label_by_name(table, layout)):
            return cls(label=label)
        raise InputError(
            f"{table.title}: has no '{layout.label_column[0]}' column"
            + ", and neither it nor its folder is named for a label" * layout.labelled_by_name
            + ". Add the column, or name another with --label."
        )

    def count(self, table: StoredTable) -> Counter[str]:
        """Each text in the column -> its rows."""
        if not self.column:
            return Counter({self.label: table.rows})
        counts = Counter[str]()
        for texts, indices in table.texts(self.column):
            counts.update(dict(zip(texts, np.bincount(indices, minlength=len(texts)).tolist(), strict=True)))
            if len(counts) > 10 * MAX_LABELS:
                check_label_count(counts, table.title, self.column)
        return +counts

    def last_text(self, table: StoredTable) -> str:
        if not (self.column and table.segments[-1].rows):
            return self.label
        return table.segments[-1].open()[plain(self.column)][-1].as_py()

    def indices(self, table: StoredTable, index_of_text: dict[str, int]) -> np.ndarray:
        if not self.column:
            return np.full(table.rows, index_of_text.get(self.label, -1), np.int16)
        return table.coded(self.column, lambda texts: [index_of_text.get(text, -1) for text in texts])


def _label_by_name(table: Table, layout: Layout) -> str | None:
    """A name is weak evidence, so whatever in the file speaks against it is an error."""
    path, category = Path(table.title).absolute(), layout.class_of_label("category")
    own, folders = layout.find_labels([stem := path.name.split(".")[0].rstrip("0123456789"), path.parent.name])
    if not (label := own or folders):
        return None
    for name in table.names:
        if (cells := set(table.first_cells(name))) and all(layout.find_labels(cells)):
            raise InputError(f"{table.title}: its labels seem to be in '{name.strip()}'. Name that with --label.")
    if others := [name for name in layout.labels if name != category[label] and plain(stem).startswith(plain(name))]:
        raise InputError(
            f"{table.title}: its folder says {label}, but its name suggests {others[0]}. Add a label column."
        )
    return label


def check_label_count(texts: Iterable[str], title: str, column: str) -> None:
    if len(set(map(plain_label, texts))) > MAX_LABELS:
        raise InputError(
            f"{title}: the column '{column.strip()}' has more than the limit of {MAX_LABELS} different labels. "
            "Name the right column with --label, or group the labels."
        )


def closest_by_labels(draft: Draft, counts: Counter[str]) -> Layout:
    """Of the layouts that fit the header, the first that knows the most rows' labels."""

    def known_rows(layout: Layout) -> int:
        return sum(rows for label, rows in zip(layout.find_labels(counts), counts.values(), strict=True) if label)

    return max((draft.layout, *draft.rivals), key=known_rows)


def adopt_labels(layout: Layout, counts: Counter[str], last_texts: Collection[str], title: str) -> Layout:
    """The layout, with a class for each label that it lacks. Spellings of one label take the commonest."""
    found = dict(zip(counts, layout.find_labels(counts), strict=True))
    names: dict[str, str] = {}
    for text, _ in counts.most_common():
        if "\ufffd\ufffd" in text:
            raise InputError(f"{title}: its labels are not in UTF-8, and cannot be told apart. Save it as CSV UTF-8.")
        if not found[text] and not is_empty(text) and not (text in last_texts and _is_cut(text, counts)):
            names.setdefault(plain_label(text), plain_value(text) if looks_numeric(text) else text.strip())
    if layout.labels and not any(found.values()):
        layout = layout.replace(labels={}, spellings={}, benign="")
    if layout.labels and layout.benign:
        # Another word for benign must not become an attack.
        synonyms = {names.pop(name): layout.benign for name in _BENIGN_NAMES if name in names}
        layout = layout.replace(spellings=layout.spellings | synonyms)
    labels = layout.labels | {name: (name,) for name in sorted(names.values())}
    check_label_count((label for fine in labels.values() for label in fine), title, layout.label_column[0])
    completed = layout.replace(labels=labels, spellings=layout.spellings if layout.labels else {})
    if layout.benign:
        if not (benign := completed.find_labels([layout.benign])[0]):
            raise InputError(f"{title}: no row is labelled '{layout.benign}'. Correct benign in the layout.")
        return completed.replace(benign=completed.class_of_label("category")[benign])
    return completed.replace(benign=_guess_benign(list(labels)))


def class_indices(texts: Sequence[str], layout: Layout, task: Task, classes: list[str]) -> np.ndarray:
    """Each label's index in `classes`, or -1 if it has no class. Labels that are none of them are appended."""
    class_of = layout.class_of_label(task)

    def index(cell: str, label: str | None) -> int:
        if not label and is_word_for_benign(cell):
            label = layout.benign
        if label or is_empty(cell):
            return classes.index(class_of[label]) if label in class_of else -1
        if task == "binary" and not may_be_benign(cell, layout):
            return classes.index(ATTACK)
        name = next((name for name in classes if plain_label(name) == plain_label(cell)), cell.strip()[:60])
        name = name if name in classes or len(classes) < 2 * MAX_LABELS else "other unknown labels"
        classes.extend({name} - {*classes})
        return classes.index(name)

    return np.array(list(map(index, texts, layout.find_labels(texts))), int)


def is_word_for_benign(text: str) -> bool:
    return plain_label(text) in _BENIGN_NAMES


def may_be_benign(text: str, layout: Layout) -> bool:
    """For a label that the layout lacks: whether it is too like a word for benign to be taken for an attack."""
    if not layout.benign:
        return False
    label = plain_label(text)
    words = {*_BENIGN_NAMES, *map(plain_label, (layout.benign, *layout.labels[layout.benign]))}
    words = {word for word in words if word.isalpha() and len(word) > 3}
    if label.startswith("anomal") or any(
        label.startswith(tuple(negation + word for negation in _NEGATIONS)) for word in words
    ):
        return False
    is_part = any(word in label or (len(label) > 2 and word.startswith(label)) for word in words)
    return is_part or bool(_NO_ATTACK.fullmatch(label) or get_close_matches(label, words, 1, cutoff=0.72))


def unknown_labels(layout: Layout, counts: Counter[str]) -> Counter[str]:
    """Reason -> rows that have no label of the layout's."""
    reasons = Counter[str]()
    for (text, rows), label in zip(counts.most_common(), layout.find_labels(dict(counts.most_common())), strict=True):
        if not label:
            named = f"unknown label '{text[:60]}'" if len(reasons) < _MAX_NAMED else "other unknown labels"
            reasons["no label" if is_empty(text) else named] += rows
    return reasons


def is_empty(text: str) -> bool:
    """Some tables call their benign rows None, or mark them with a dash."""
    return is_missing(text) and text.strip().lower() not in ("none", "-")


def _is_cut(text: str, counts: Counter[str]) -> bool:
    """A file that ends inside its last cell leaves one row with the start of a label."""
    is_start = any(other != text and other.startswith(text) and other.strip() != text.strip() for other in counts)
    return counts[text] == 1 and is_start and not looks_numeric(text)


def _guess_benign(names: Sequence[str]) -> str:
    """Empty unless the names leave no doubt."""
    by_plain = {plain_label(name): name for name in names}
    if set(by_plain) in ({"0", "1"}, {"false", "true"}):
        return by_plain[min(by_plain)]
    found = [by_plain[name] for name in _BENIGN_NAMES if name in by_plain]
    return found[0] if len(found) == 1 else ""
