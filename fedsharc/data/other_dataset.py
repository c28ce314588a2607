"""Test rows of another dataset, read under the training rows' layout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fedsharc.core.errors import InputError
from fedsharc.data.labels import is_word_for_benign
from fedsharc.data.layouts.drafts import Draft, draft_layout
from fedsharc.data.layouts.layout import Layout
from fedsharc.data.layouts.recognition import named
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.tables import Table


def on_shared_columns(draft: Draft, test: Sequence[Table]) -> tuple[Draft, list[Table], str]:
    """The draft without the columns that the test tables lack or must not show, those tables, and a note."""
    layout, tables = draft.layout, []
    for table in test:
        theirs = layout
        with suppress(InputError):
            theirs = draft_layout([table]).layout
        table = named(table, theirs)
        if (label := next(filter(None, map(table.find, theirs.label_column)), None)) and theirs.name != layout.name:
            others = {own: f"{own} (other label)" for own in map(table.find, layout.label_column) if own}
            table = table.renamed(others | {label: layout.label_column[0]})
        tables.append(table := named(table, layout))
        layout = _narrowed(layout, table, theirs)
    if not (shared := layout.kept_columns(keep_artefacts=False)):
        raise InputError(
            f"{test[0].title}: shares no column with the training rows. Give columns of one meaning the same name."
        )
    note = (
        f"The {len(shared)} of {len(draft.layout.kept_columns(False))} columns that the test rows share are used. "
        "They were matched by name, which does not prove that they mean the same."
    )
    guessed = [name for name in draft.guessed if name in layout.columns]
    return replace(draft, layout=layout, rivals=(), guessed=guessed), tables, note


def _narrowed(layout: Layout, table: Table, theirs: Layout) -> Layout:
    """It also learns the other dataset's labels, where it has their category."""
    identifiers, artefacts = set(map(plain, theirs.identifiers)), {plain(name) for name in theirs.artefacts}
    columns = tuple(name for name in layout.columns if table.find(name) and plain(name) not in identifiers)
    leaking = {name: f"an artefact of {theirs.name}" for name in columns if plain(name) in artefacts}
    spellings = {}
    for label, category in theirs.class_of_label("category").items():
        is_benign = category == theirs.benign or is_word_for_benign(category)
        known, ours = layout.find_labels([label, layout.benign if is_benign else category])
        if ours and not known:
            spellings[label] = ours
    lacking = {name: "not among the test rows' columns" for name in layout.columns if name not in columns}
    narrowed = layout.replace(
        artefacts=leaking | layout.artefacts, spellings=spellings | layout.spellings
    ).with_columns(columns)
    return narrowed.replace(identifiers=lacking | layout.identifiers)
