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
from fedsharc.data.labels import (
    LabelPlace,
    adopt_labels,
    check_label_count,
    closest_by_labels,
    may_be_benign,
    unknown_labels,
)
from fedsharc.data.layouts.layout import PART, WINDOW, Layout
from fedsharc.data.layouts.leakage_checks import screen_columns
from fedsharc.data.layouts.recognition import (
    Draft,
    check_layout,
    check_unrepeated,
    draft_layout,
    lacking_columns,
    named,
)
from fedsharc.data.layouts.window_rules import comes_from_packets, rules_in, with_one_rule
from fedsharc.data.options import DataOptions
from fedsharc.data.other_dataset import on_shared_columns
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.notation import is_mostly_numbers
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
    draft = draft_layout(data[0], options.label, options.layout, options.site_column)
    notes = []
    if options.shared_columns and test:
        draft, test, note = on_shared_columns(draft, test)
        notes.append(note)
    dataset = read_drafted(draft, [*data, *test], len(data), options, progress)
    return replace(dataset, notes=[*notes, *dataset.notes])


def read_drafted(
    draft: Draft, tables: Sequence[Table], data_tables: int, options: DataOptions, progress: Progress | None = None
) -> Dataset:
    """The first `data_tables` give the training rows, and the others the test rows."""
    tables = [named(table, draft.layout) for table in tables]
    layout = _without_absent_artefacts(draft.layout, tables)
    requests = [_request(table, layout, draft.guessed_columns, options) for table in tables]
    places = [LabelPlace.find(table, layout) for table in tables]
    stored = store_tables(requests, progress or Progress())

    counts = [place.count(table) for place, table in zip(places, stored, strict=True)]
    all_counts, title = sum(counts, Counter[str]()), _title(tables[:data_tables])
    if (closest := closest_by_labels(draft, all_counts)) is not draft.layout:
        return read_drafted(replace(draft, layout=closest, rivals=()), tables, data_tables, options, progress)
    notes = _on_named_labels(places)
    if comes_from_packets(layout):
        layout = with_one_rule(layout, _window_rules(stored, layout))
    before, data_counts = layout, sum(counts[:data_tables], Counter[str]())
    # With no known label at all, the rows are more likely of another dataset than all of new attacks.
    if draft.open_labels or (any(layout.find_labels(data_counts)) and not all(layout.find_labels(all_counts))):
        last_texts = {place.last_text(table) for place, table in zip(places, stored, strict=True)}
        layout = adopt_labels(layout, all_counts, last_texts, title)
        layout = layout if draft.open_labels else layout.replace(benign=before.benign)
    added = tuple(name for name in layout.labels if name not in before.labels)
    if 0 < len(added) < len(layout.labels):
        meaning = ", and count as attacks" * bool(layout.benign)
        notes.append(f"These labels are not in the layout {layout.name}{meaning}: {', '.join(added)}.")
        if doubtful := [name for name in added if name != layout.benign and may_be_benign(name, layout)]:
            notes.append(
                f"'{doubtful[0]}' may mean {layout.benign}. If so, correct it: until then the scores are wrong."
            )
    found = zip(all_counts, layout.find_labels(all_counts), strict=True)
    index_of_text = {text: layout.label_names.index(label) for text, label in found if label}
    labels = np.concatenate([place.indices(table, index_of_text) for place, table in zip(places, stored, strict=True)])
    left_out = _left_out(layout, stored[:data_tables], counts[:data_tables], title)
    if given := stored[data_tables:]:
        reasons = _left_out(layout, given, counts[data_tables:], _title(tables[data_tables:]))
        left_out.update({f"{reason} among the test rows": lines for reason, lines in reasons.items()})

    if draft.guessed_columns:
        data_rows = sum(table.rows for table in stored[:data_tables])
        sample, sample_labels = even_sample(stored[:data_tables], labels[:data_rows], layout.columns)
        if numeric := [name for name in draft.undecided if is_mostly_numbers(sample[name].tolist())]:
            textual = {name: values for name, values in layout.categorical.items() if name not in numeric}
            decided = replace(draft, layout=draft.layout.replace(categorical=textual), undecided=())
            return read_drafted(decided, tables, data_tables, options, progress)
        layout, findings = screen_columns(layout, sample, sample_labels)
        notes += findings
    columns = layout.kept_columns(options.keep_artefacts)
    dropped = _dropped_columns(tables, places, layout, columns)
    if not columns:
        why = "; ".join(f"{name} {reason}" for name, reason in dropped.items())
        raise InputError(f"{title}: no column is left to learn from: {why}. List the features in a --layout file.")
    if draft.guessed_columns:
        notes = [*_on_guesses(draft.layout, layout, dropped), *notes]
    hashes = np.empty(len(labels), np.uint64)
    for table, end in zip(stored, np.cumsum([table.rows for table in stored]), strict=True):
        hashes[end - table.rows : end] = _hashes(table, layout, columns)
    is_guessed = draft.guessed_columns or draft.open_labels
    dataset = Dataset(layout, columns, dropped, stored, len(given), labels, hashes, left_out, notes)
    return replace(dataset, is_guessed=is_guessed, listed=None if is_guessed else before, added_labels=added)


def _without_absent_artefacts(layout: Layout, tables: Sequence[Table]) -> Layout:
    present = {plain(name) for table in tables for name in table.names}
    columns = tuple(name for name in layout.columns if name not in layout.artefacts or plain(name) in present)
    return layout.replace(columns=columns)


def _request(table: Table, layout: Layout, needs_all: bool, options: DataOptions) -> ParseRequest:
    """Artefacts are read too, so that one entry in the cache serves with and without them."""
    own = {plain(name): name for name in table.names}
    needed = layout.columns if needs_all else layout.kept_columns(options.keep_artefacts)
    if lacking_columns(table, layout):
        check_layout(table, layout, whose="the other rows are", remedy=_OR_SHARED)
    if lacking := [name for name in needed if plain(name) not in own]:
        raise InputError(
            f"{table.title}: lacks the columns {', '.join(lacking)} of the other rows. "
            f"Export it again with them, or leave the file out.{_OR_SHARED}"
        )
    if options.site_column and not table.find(options.site_column):
        raise InputError(f"{table.title}: has no column '{options.site_column}'. Correct site_column, or add it.")
    label = LabelPlace.find(table, layout).column
    if label:
        check_label_count(table.first_cells(label), table.title, label)
    check_unrepeated(table, layout, [*needed, label] if label else needed)
    numeric = {plain(name) for name in layout.columns if name not in layout.categorical}
    numeric |= {plain(WINDOW)} if comes_from_packets(layout) else set()
    textual = {plain(name) for name in (*layout.columns, label, options.site_column) if name} - numeric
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
    reasons = dict.fromkeys(layout.label_column, "another label column") | layout.identifiers | layout.artefacts
    described = {plain(name): (name, reason) for name, reason in reasons.items()}
    used, dropped = {plain(name) for name in (*kept, *(place.column for place in places))}, {}
    for key, name in {plain(name): name.strip() for table in tables for name in table.names}.items():
        if key not in used:
            name, reason = described.get(key, (name, f"not a column of {layout.name}"))
            dropped[name] = reason
    return dropped


def _on_named_labels(places: Sequence[LabelPlace]) -> list[str]:
    labels = [place.label for place in places if not place.column]
    found = ", ".join(sorted(set(labels)))
    return [f"Files without a label column took the label from their name or their folder's: {found}."] * bool(labels)


def _on_guesses(draft: Layout, layout: Layout, dropped: dict[str, str]) -> list[str]:
    benign = f"'{layout.benign}' counts as benign" if layout.benign else "no label is known to be benign"
    notes = [f"The layout was worked out from the rows: the label is in '{layout.label_column[0]}', and {benign}."]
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
