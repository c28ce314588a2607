"""From tables to a dataset: draft the layout, read, let the rows complete it, then label and hash."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.parallel import map_in_order
from fedsharc.core.progress import Progress
from fedsharc.data.cache.entries import remembered
from fedsharc.data.cache.parser import ParseRequest, store_tables
from fedsharc.data.cache.segments import Segment, StoredTable
from fedsharc.data.dataset import Dataset, column_values, even_sample
from fedsharc.data.label_places import LabelPlace, with_unlabelled_benign
from fedsharc.data.labels import (
    adopt_labels,
    are_of_another_dataset,
    check_label_count,
    closest_by_labels,
    on_labels,
    unknown_labels,
)
from fedsharc.data.layouts.column_types import retyped
from fedsharc.data.layouts.drafts import Draft, draft_layout
from fedsharc.data.layouts.layout import PART, WINDOW, Layout
from fedsharc.data.layouts.leakage_checks import is_named_like_a_label, screen_columns
from fedsharc.data.layouts.recognition import (
    check_layout,
    check_unrepeated,
    named,
)
from fedsharc.data.layouts.window_rules import comes_from_packets, rules_in, with_one_rule
from fedsharc.data.marks import marked_tables
from fedsharc.data.options import DataOptions
from fedsharc.data.other_dataset import on_shared_columns
from fedsharc.data.readers.faults import LINES, described, raise_all
from fedsharc.data.readers.names import plain, some
from fedsharc.data.readers.tables import Table
from fedsharc.data.row_hashes import hash_rows

_OR_SHARED = " For test rows, --shared-columns uses the columns that both have."


def read_dataset(
    data: Sequence[Table],
    test: Sequence[Table] = (),
    options: DataOptions | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """A label that the layout lacks becomes a class. A row with no label is left out and counted."""
    options = options or DataOptions()
    draft = draft_layout(data, options.label, options.layout or options.earlier or "", options.site_column)
    notes = []
    data = [*data, *(marked_tables(options.marks, draft.layout) if draft.layout.is_of_devices else ())]
    if options.shared_columns and test:
        draft, test, note = on_shared_columns(draft, test)
        notes.append(note)
    dataset = read_drafted(draft, [*data, *test], len(data), options, progress)
    return replace(dataset, notes=[*notes, *dataset.notes])


def read_drafted(
    draft: Draft, tables: Sequence[Table], data_tables: int, options: DataOptions, progress: Progress | None = None
) -> Dataset:
    """The first `data_tables` give the training rows, and the others the test rows."""
    own = [named(table, draft.layout) for table in tables]
    layout = _without_absent_artefacts(draft.layout, own, options.keep_artefacts)
    requests = _requests(own, layout, draft.guessed, options)
    places = [LabelPlace.find(table, layout) for table in own]
    stored = store_tables(requests, progress or Progress())
    counts = [place.count(table) for place, table in zip(places, stored, strict=True)]
    if (corrected := _corrected(draft, stored[:data_tables], counts, options)) is not draft:
        return read_drafted(corrected, tables, data_tables, options, progress)

    title, notes = _title(tables[:data_tables]), [*draft.misfits, *_on_named_labels(places)]
    if comes_from_packets(layout):
        layout = with_one_rule(layout, _window_rules(stored, layout))
    marked = with_unlabelled_benign(
        layout, own[:data_tables], stored[:data_tables], sum(counts[:data_tables], Counter[str]())
    )
    is_unlabelled_benign, layout = marked is not layout, marked
    before, all_counts, data_counts = layout, sum(counts, Counter[str]()), sum(counts[:data_tables], Counter[str]())
    fits = any(layout.find_labels(data_counts))
    if draft.open_labels or ((fits or not draft.is_given) and not all(layout.find_labels(all_counts))):
        last_texts = {place.last_text(table) for place, table in zip(places, stored, strict=True)}
        layout = adopt_labels(layout, all_counts, last_texts, title)
        layout = layout.replace(benign=before.benign) if fits and not draft.open_labels else layout
    added = tuple(name for name in layout.labels if name not in before.labels)
    if not (draft.open_labels or draft.is_given) and are_of_another_dataset(before, data_counts):
        notes.append(f"The header is that of {layout.name}, but the labels are not. They were taken as they are.")
        layout = layout.replace(name="custom", caveat="")
    notes += on_labels(layout, () if layout.name == "custom" else added, data_counts)
    found = zip(all_counts, layout.find_labels(all_counts), strict=True)
    index_of_text = {text: layout.label_names.index(label) for text, label in found if label}
    labels = np.concatenate([place.indices(table, index_of_text) for place, table in zip(places, stored, strict=True)])
    _check_faults(
        stored,
        layout.strict(layout.kept_columns(options.keep_artefacts)),
        draft.guessed,
    )
    left_out = _left_out(layout, stored[:data_tables], counts[:data_tables], title)
    if given := stored[data_tables:]:
        reasons = _left_out(layout, given, counts[data_tables:], _title(tables[data_tables:]))
        left_out.update({f"{reason} among the test rows": lines for reason, lines in reasons.items()})

    if draft.guessed:
        data_rows = sum(table.rows for table in stored[:data_tables])
        guessed = [name for name in draft.guessed if name in layout.columns]
        layout, findings = screen_columns(layout, *even_sample(stored[:data_tables], labels[:data_rows], guessed))
        notes += findings
    columns = layout.kept_columns(options.keep_artefacts)
    _check_faults(stored, layout.strict(columns))
    if unclean := [name for name in columns if any(plain(name) in table.faults for table in stored)]:
        notes.append(f"Text among the numbers counts as missing in these columns: {some(unclean)}.")
    dropped = _dropped_columns(own, places, layout, columns)
    if not columns:
        why = "; ".join(f"{name} {reason}" for name, reason in dropped.items())
        raise InputError(f"{title}: no column is left to learn from: {why}. List the features in a --layout file.")
    if draft.guessed:
        notes = [*_on_guesses(draft.layout, layout, dropped, places[0]), *notes]
    hashes = np.empty(len(labels), np.uint64)
    for table, end in zip(stored, np.cumsum([table.rows for table in stored]), strict=True):
        hashes[end - table.rows : end] = _hashes(table, layout, columns)
    is_guessed = bool(
        draft.guessed or draft.misfits or draft.is_retyped or draft.open_labels or not fits or is_unlabelled_benign
    )
    dataset = Dataset(layout, columns, dropped, stored, len(given), labels, hashes, left_out, notes)
    return replace(dataset, is_guessed=is_guessed, listed=None if is_guessed else before, added_labels=added)


def _corrected(
    draft: Draft, data: Sequence[StoredTable], counts: Sequence[Counter[str]], options: DataOptions
) -> Draft:
    """With what only all the rows show: which of the layouts with this header it is, and which columns are text."""
    layout = draft.layout
    if (closest := closest_by_labels(draft, sum(counts, Counter[str]()))) is not layout:
        return replace(
            draft,
            layout=closest,
            rivals=(),
            misfits=[note.replace(layout.name, closest.name) for note in draft.misfits],
        )
    open_columns = draft.guessed if draft.is_given else layout.kept_columns(options.keep_artefacts)
    if (typed := retyped(layout, data, layout.strict(open_columns))) is layout:
        return draft
    words = [name for name in typed.columns if name in typed.categorical.keys() - layout.categorical.keys()]
    notes = [f"These columns have words among their numbers, and were read as categories: {some(words)}."] * bool(words)
    return replace(draft, layout=typed, rivals=(), misfits=[*draft.misfits, *notes], is_retyped=True)


def _check_faults(tables: Sequence[StoredTable], columns: Sequence[str], undecided: Sequence[str] = ()) -> None:
    """Of the lines and those columns. Faults in the columns `undecided` can wait, as those may yet be dropped."""
    wanted, waiting = {LINES, *map(plain, columns)}, set(map(plain, undecided))
    faults = {table.title: {name: each for name, each in table.faults.items() if name in wanted} for table in tables}
    if any(own.keys() - waiting for own in faults.values()):
        raise_all([problem for title, own in faults.items() for problem in described(title, own.values())])


def _without_absent_artefacts(layout: Layout, tables: Sequence[Table], are_kept: bool) -> Layout:
    present = (set.intersection if are_kept else set.union)(*(set(map(plain, table.names)) for table in tables))
    columns = tuple(name for name in layout.columns if name not in layout.artefacts or plain(name) in present)
    return layout.replace(columns=columns)


def _requests(
    tables: Sequence[Table], layout: Layout, guessed: Sequence[str], options: DataOptions
) -> list[ParseRequest]:
    requests, problems = [], []
    for table in tables:
        try:
            requests.append(_request(table, layout, guessed, options))
        except InputError as error:
            problems.append(str(error))
    raise_all(problems)
    return requests


def _request(table: Table, layout: Layout, guessed: Sequence[str], options: DataOptions) -> ParseRequest:
    """Artefacts are read too, so that one entry in the cache serves with and without them."""
    own = {plain(name): name for name in table.names}
    needed = [name for name in layout.columns if name in guessed or name in layout.kept_columns(options.keep_artefacts)]
    check_layout(table, layout, whose="the other rows are", remedy=_OR_SHARED)
    if lacking := [name for name in needed if plain(name) not in own]:
        raise InputError(
            f"{table.title}: lacks the columns {', '.join(lacking)} of the other rows. "
            f"Export it again with them, or leave the file out.{_OR_SHARED}"
        )
    if (
        options.site_column
        and not table.find(options.site_column)
        and plain(options.site_column) not in map(plain, layout.name_columns)
    ):
        raise InputError(f"{table.title}: has no column '{options.site_column}'. Correct site_column, or add it.")
    labels = LabelPlace.find(table, layout).columns
    for label in labels[:1]:
        check_label_count(table.first_cells(label), layout, table.title, label)
    check_unrepeated(table, layout, [*needed, *labels])
    numeric = {plain(name) for name in layout.columns if name not in layout.categorical}
    numeric |= {plain(WINDOW)} if comes_from_packets(layout) else set()
    textual = {plain(name) for name in (*layout.columns, *labels, options.site_column) if name} - numeric
    textual |= {plain(name) for name in table.names if is_named_like_a_label(name)} - numeric
    textual |= {PART} if layout.is_of_devices else set()
    return ParseRequest(
        table, *(tuple(name for key, name in own.items() if key in kind) for kind in (numeric, textual))
    )


def _window_rules(tables: Sequence[StoredTable], layout: Layout) -> dict[int, str]:
    rules: dict[int, str] = {}
    for table in tables:
        found = (
            [rules_in(each.open()[plain(WINDOW)]) for each in table.segments]
            if table.has(WINDOW)
            else [{layout.window}]
        )
        rules = dict.fromkeys(sorted(set().union(*found)), table.title) | rules
    return rules


def _left_out(
    layout: Layout, tables: Sequence[StoredTable], counts: Sequence[Counter[str]], title: str
) -> Counter[str]:
    unknown = unknown_labels(layout, sum(counts, Counter()))
    left_out = sum((table.left_out for table in tables), unknown)
    if unknown.total() == sum(table.rows for table in tables):
        reasons = "".join(f"; {reason} ({lines:,})" for reason, lines in left_out.most_common(3))
        remedy = f"Use {layout.name}'s labels, or take them as they are with --label {layout.label_column[0]}"
        raise InputError(f"{title}: no usable rows{reasons}. {remedy if unknown and layout.labels else 'Add some'}.")
    return left_out


def _dropped_columns(
    tables: Sequence[Table], places: Sequence[LabelPlace], layout: Layout, kept: Sequence[str]
) -> dict[str, str]:
    reasons = (
        dict.fromkeys((*layout.label_column, *layout.label_detail), "another label column")
        | layout.identifiers
        | layout.artefacts
    )
    described = {plain(name): (name, reason) for name, reason in reasons.items()}
    used, dropped = {plain(name) for name in (*kept, *(name for place in places for name in place.columns))}, {}
    for key, name in {plain(name): name.strip() for table in tables for name in table.names}.items():
        if key not in used:
            name, reason = described.get(key, (name, f"not a column of {layout.name}"))
            dropped[name] = reason
    return dropped


def _on_named_labels(places: Sequence[LabelPlace]) -> list[str]:
    labels = [place.label for place in places if not place.column]
    found = ", ".join(sorted(set(labels)))
    return [f"Files without a label column took the label from their name or their folder's: {found}."] * bool(labels)


def _on_guesses(draft: Layout, layout: Layout, dropped: dict[str, str], place: LabelPlace) -> list[str]:
    where = f"'{place.column.strip()}'" if place.column else "each file's name"
    benign = f"'{layout.benign}' counts as benign" if layout.benign else "no label is known to be benign"
    notes = [f"The layout was worked out from the rows: the label is in {where}, and {benign}."]
    guessed = (layout.identifiers | layout.artefacts).keys() - draft.identifiers.keys() - draft.artefacts.keys()
    if found := [f"{name} {reason}" for name, reason in dropped.items() if name in guessed]:
        notes.append(f"Dropped: {'; '.join(found)}. To decide otherwise, see inspect --save-layout.")
    return notes


def _hashes(table: StoredTable, layout: Layout, columns: Sequence[str]) -> np.ndarray:
    def hash_segment(segment: Segment) -> np.ndarray:
        return hash_rows(column_values(segment.open(), layout, columns))

    key = "hashes", sorted(columns), sorted(layout.categorical.items())
    return remembered(table, key, lambda: np.concatenate(list(map_in_order(hash_segment, table.segments))))


def _title(tables: Sequence[Table]) -> str:
    return tables[0].title + f" and {len(tables) - 1} more" * (len(tables) > 1)
