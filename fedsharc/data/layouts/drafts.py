"""A first layout for some tables. Knowing their header helps, and is never a reason to refuse them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import Layout, load_layout
from fedsharc.data.layouts.leakage_checks import is_named_like_a_label
from fedsharc.data.layouts.recognition import check_unmixed, lacking_columns, named, resembled_layouts
from fedsharc.data.readers.names import BENIGN_WORDS, label_in_name, plain, some
from fedsharc.data.readers.notation import is_mostly_numbers
from fedsharc.data.readers.tables import Table

_USUAL_LABEL_COLUMNS = ("label", "class", "target")
_MAX_UNKNOWN_SHARE = 0.25  # up to which further columns are taken for notes, and dropped
_AS_OWN = "It was read as a table of your own, with what that layout knows of its columns."


@dataclass(frozen=True)
class Draft:
    """A layout that the rows may still change."""

    layout: Layout
    rivals: Sequence[Layout] = ()  # the header fits these too, so the labels decide
    guessed: Sequence[str] = ()  # columns that no layout lists, which have yet to be screened
    is_given: bool = False  # by the user, so that it holds even where the rows do not fit it
    open_labels: bool = False  # the classes come from the rows
    misfits: Sequence[str] = ()  # notes on where the rows are not as a known layout has them
    is_retyped: bool = False  # all the values gave a column another type


def draft_layout(tables: Sequence[Table], label: str = "", given: str | Layout = "", site_column: str = "") -> Draft:
    """By the first table's header. `label` and the layout `given` are the user's, and may be empty."""
    table = tables[0]
    resembled = [load_layout(given) if isinstance(given, str) else given] if given else resembled_layouts(table)
    complete = [layout for layout in resembled if not lacking_columns(table, layout)]
    check_unmixed(table, complete)
    layout = resembled[0] if resembled else _own_layout(tables, label)
    own, misfits = named(table, layout), []
    if label and not own.find(label):
        raise InputError(f"{table.title}: has no column '{label}'. Give --label one of {_listing(own)}.")
    is_by_name = layout.labelled_by_name and not any(map(is_named_like_a_label, own.names))
    if not (label or given or is_by_name or any(map(own.find, layout.label_column))):
        label = _other_label_column(own, layout)
        misfits.append(f"The header is like that of {layout.name}, but the label is taken from '{label}'.")
    layout = _with_label(layout, label) if label else layout
    if lacking := lacking_columns(table, layout):
        if given:
            raise InputError(
                f"{table.title}: should be {layout.name} but lacks the columns {', '.join(lacking)}. "
                "Export the table again with all its columns."
            )
        misfits.append(f"The header is like that of {layout.name}, but lacks {some(lacking)}. {_AS_OWN}")
    unknown = [name.strip() for name in own.names if plain(name) not in layout.known_columns]
    is_wider = bool(resembled) and not given and len(unknown) > _MAX_UNKNOWN_SHARE * len(own.names)
    if is_wider and not lacking:
        misfits.append(f"The header is like that of {layout.name}, but also has {some(unknown)}. {_AS_OWN}")
    guessed = list[str]()
    if lacking or is_wider or not layout.columns:
        layout, guessed = _with_own_columns(layout, own, site_column)
    rivals = [_with_label(rival, label) if label else rival for rival in resembled[1:] if rival in complete or lacking]
    rivals = [rival for rival in rivals if _label_column(table, rival) == _label_column(table, layout)]
    if lacking or is_wider:
        about_labels = {"name", "labels", "spellings", "benign", "label_detail"}
        rivals = [layout.replace(**rival.model_dump(include=about_labels)) for rival in rivals]
    open_labels = bool(label) or not layout.labels
    return Draft(layout, rivals, guessed, bool(given), open_labels, misfits)


def _label_column(table: Table, layout: Layout) -> str | None:
    return next(filter(None, map(table.find, layout.label_column)), None)


def _own_layout(tables: Sequence[Table], label: str) -> Layout:
    table = tables[0]
    found = [name.strip() for name in map(table.find, _USUAL_LABEL_COLUMNS) if name]
    found = found or [name.strip() for name in table.names if is_named_like_a_label(name)]
    if label or len(found) == 1:
        return Layout(label_column=label or found[0])
    if table.numbered:
        raise InputError(
            f"{table.title}: has {len(table.numbered)} columns and no header, which fits no known layout. "
            "Add a first line that names the columns, or give them as `header` in a --layout file."
        )
    names = {label_in_name(Path(each.title)) for each in tables if each.source}
    if len(names) > 1 and BENIGN_WORDS[0] in names and not found:
        return Layout(label_column="label", labelled_by_name=True)
    raise InputError(
        f"{table.title}: is of no known layout, so its label column must be named. "
        f"Give --label one of {_listing(table)}, or describe the table in a --layout file."
    )


def _other_label_column(table: Table, layout: Layout) -> str:
    if len(found := [name.strip() for name in table.names if is_named_like_a_label(name)]) != 1:
        raise InputError(
            f"{table.title}: has no '{layout.label_column[0]}' column. "
            f"Give --label one of {some(found) or _listing(table)}."
        )
    return found[0]


def _with_label(layout: Layout, label: str) -> Layout:
    others = dict.fromkeys((*layout.label_column, *layout.label_detail), "another label column") | layout.identifiers
    return layout.replace(
        label_column=(label,),
        label_detail=(),
        columns=tuple(name for name in layout.columns if plain(name) != plain(label)),
        identifiers={name: reason for name, reason in others.items() if plain(name) != plain(label)},
    )


def _with_own_columns(layout: Layout, table: Table, site_column: str) -> tuple[Layout, list[str]]:
    """All that the layout does not rule out, and those of them that it does not list."""
    identifiers = layout.identifiers | ({site_column: "names the site"} if site_column else {})
    ruled_out = set(map(plain, (*layout.label_column, *layout.label_detail, *identifiers)))
    for name in () if layout.columns else (*layout.categorical, *layout.artefacts, *layout.identifiers):
        if not table.find(name):
            raise InputError(f"{table.title}: has no column '{name}', which the layout names. Correct the layout.")
    spelled = {plain(name): name for name in (*layout.categorical, *layout.artefacts, *layout.columns)}
    columns = {name: spelled.get(plain(name), name.strip()) for name in table.names if plain(name) not in ruled_out}
    if not columns:
        raise InputError(f"{table.title}: has no column beside the label. Give a table with features.")
    guessed = {own: name for own, name in columns.items() if name not in layout.columns}
    textual = {name: () for own, name in guessed.items() if not is_mostly_numbers(table.first_cells(own))}
    layout = layout.replace(identifiers=identifiers, categorical=textual | layout.categorical)
    return layout.with_columns(list(columns.values())), list(guessed.values())


def _listing(table: Table) -> str:
    """Labels usually stand last."""
    return some([name.strip() for name in reversed(table.names)])
