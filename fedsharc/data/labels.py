"""Labels in the layout's spelling, and what becomes of those that it lacks."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from unicodedata import normalize

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LABELS
from fedsharc.data.layouts.drafts import Draft
from fedsharc.data.layouts.layout import ATTACK, Layout, Task
from fedsharc.data.readers.names import BENIGN_WORDS, plain_label, plain_value
from fedsharc.data.readers.notation import is_missing, looks_numeric

_NEGATIONS = ("ab", "il", "non", "not", "un")
_NO_ATTACK = re.compile(
    r"0|-|false|no|none|ok|good|safe|clean|harmless|background|unlabell?ed|(no|non|not)(attack|malicious|anomal|threat).*"
)
_MAX_NAMED = 10  # unknown labels; the rest are counted together


def check_label_count(texts: Collection[str], layout: Layout, title: str, column: str) -> None:
    texts = [label or text for text, label in zip(texts, layout.find_labels(texts), strict=True)]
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
            names.setdefault(
                plain_label(text), plain_value(text) if looks_numeric(text) else normalize("NFC", text.strip())
            )
    if layout.labels and not any(found.values()):
        layout = layout.replace(labels={}, spellings={}, benign="")
    if layout.labels and layout.benign:
        # Another word for benign must not become an attack.
        synonyms = {names.pop(name): layout.benign for name in BENIGN_WORDS if name in names}
        layout = layout.replace(spellings=layout.spellings | synonyms)
    labels = layout.labels | {name: (name,) for name in sorted(names.values())}
    check_label_count([label for fine in labels.values() for label in fine], layout, title, layout.label_column[0])
    completed = layout.replace(labels=labels, spellings=layout.spellings if layout.labels else {})
    if layout.benign:
        if not (benign := completed.find_labels([layout.benign])[0]):
            raise InputError(f"{title}: no row is labelled '{layout.benign}'. Correct benign in the layout.")
        return completed.replace(benign=completed.class_of_label("category")[benign])
    return completed.replace(benign=_guess_benign(list(labels)))


def are_of_another_dataset(layout: Layout, counts: Counter[str]) -> bool:
    """Whether it has several labels that the layout lacks, and more of them than attacks that it knows."""
    found, category = dict(zip(counts, layout.find_labels(counts), strict=True)), layout.class_of_label("category")
    known = {label for label in found.values() if label and category[label] != layout.benign}
    unknown = {plain_label(text) for text, label in found.items() if not label and not is_empty(text)}
    return len(unknown - set(BENIGN_WORDS)) > max(len(known), 1)


def on_labels(layout: Layout, added: Sequence[str], counts: Counter[str]) -> list[str]:
    """Notes on the labels that were `added` to the layout, and on empty ones."""
    notes, empty = [], [text for text in counts if is_empty(text)]
    if 0 < len(added) < len(layout.labels):
        meaning = ", and count as attacks" * bool(layout.benign)
        notes.append(f"These labels are not in the layout {layout.name}{meaning}: {', '.join(added)}.")
        if doubtful := [name for name in added if name != layout.benign and may_be_benign(name, layout)]:
            notes.append(
                f"'{doubtful[0]}' may mean {layout.benign}. If so, correct it: until then the scores are wrong."
            )
    if label := next(filter(None, layout.find_labels(empty)), None):
        notes.append(f"Rows with an empty label count as {label}.")
    elif empty and layout.benign not in map(
        layout.class_of_label("category").get, filter(None, layout.find_labels(counts))
    ):
        notes.append(
            "Rows with an empty label were left out. If they are benign, "
            'write Benign = [""] under [labels] in a --layout file.'
        )
    return notes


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
    return plain_label(text) in BENIGN_WORDS


def may_be_benign(text: str, layout: Layout) -> bool:
    """For a label that the layout lacks: whether it is too like a word for benign to be taken for an attack."""
    if not layout.benign:
        return False
    label = plain_label(text)
    words = {*BENIGN_WORDS, *map(plain_label, (layout.benign, *layout.labels[layout.benign]))}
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
    found = [by_plain[name] for name in BENIGN_WORDS if name in by_plain]
    return found[0] if len(found) == 1 else ""
