"""Which layout a table has, as far as its header and first rows can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import Layout, built_in_layouts, load_layout
from fedsharc.data.readers.names import plain, plain_value
from fedsharc.data.readers.notation import is_missing, is_mostly_numbers
from fedsharc.data.readers.tables import Table

_USUAL_LABEL_COLUMNS = ("label", "class", "target")


@dataclass(frozen=True)
class Draft:
    """A layout that the rows may still change."""

    layout: Layout
    rivals: Sequence[Layout] = ()  # the header fits these too, so the labels decide
    guessed_columns: bool = False  # they have yet to be screened
    open_labels: bool = False  # a label that the layout lacks becomes a class
    undecided: Sequence[str] = ()  # columns whose first cells are all empty: read as text, to see what they hold


def draft_layout(table: Table, label: str = "", layout_name: str = "", site_column: str = "") -> Draft:
    """`label` and `layout_name` are the user's, and may be empty."""
    resembled = [load_layout(layout_name)] if layout_name else resembled_layouts(table)
    complete = [layout for layout in resembled if not lacking_columns(table, layout)]
    _check_unmixed(table, complete)
    layout = next(iter(complete or resembled), None) or Layout(label_column=label or _usual_label_column(table))
    table = named(table, layout)
    if label and not table.find(label):
        raise InputError(f"{table.title}: has no column '{label}'. Give --label one of {_listing(table)}.")
    if resembled and not complete and (layout_name or not label):
        raise InputError(
            f"{table.title}: {'should be' if layout_name else 'looks like'} {layout.name} but lacks the columns "
            f"{', '.join(lacking_columns(table, layout))}. Export the table again with all its columns"
            + ("." if layout_name else ", or name its label column with --label to use those that it has.")
        )
    if label:
        layout = _with_label(layout, label)
    if not layout.columns:
        guessed, undecided = _with_guessed_columns(layout, table, site_column)
        return Draft(guessed, (), True, bool(label) or not layout.labels, undecided)
    if not complete:
        layout = layout.replace(columns=tuple(filter(table.find, layout.columns)))
    rivals = [_with_label(rival, label) if label else rival for rival in complete[1:]]
    return Draft(layout, rivals, open_labels=bool(label) or not layout.labels)


def resembled_layouts(table: Table) -> list[Layout]:
    """The built-in layouts of which the table has most columns, the closest first."""

    def distance(layout: Layout) -> tuple[int, int, bool]:
        own = set(map(plain, named(table, layout).names)) - {"unnamed0"}
        known = set(map(plain, (*layout.columns, *layout.identifiers, *layout.label_column)))
        return len(own - known), len(known - own), plain(layout.name) not in plain(table.title)

    def is_resembled(layout: Layout) -> bool:
        return len(lacking_columns(table, layout)) < len(layout.columns) / 2 and _cells_agree(table, layout)

    return sorted(filter(is_resembled, built_in_layouts()), key=distance)


def named(table: Table, layout: Layout) -> Table:
    """A table without a header takes the layout's, if it is as wide.

    Empty columns and an index do not count, and it may lack labels and identifiers at its end.
    """
    header, columns = layout.header, table.numbered
    if header and len(columns) > len(header):
        columns = [name for name in columns if any(map(str.strip, table.first_cells(name)))]
    if header and len(columns) == len(header) + 1 and _is_index(table.first_cells(columns[0])):
        columns = columns[1:]
    optional = set(map(plain, (*layout.label_column, *layout.identifiers)))
    fits = 0 < len(columns) <= len(header) and set(map(plain, header[len(columns) :])) <= optional
    return table.renamed(dict(zip(columns, header, strict=False))) if fits else table


def _is_index(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def lacking_columns(table: Table, layout: Layout) -> list[str]:
    """Copies often come without the artefacts, which no run needs."""
    present = set(map(plain, named(table, layout).names))
    return [name for name in layout.kept_columns(keep_artefacts=False) if plain(name) not in present]


def check_layout(table: Table, layout: Layout, whose: str, remedy: str = "") -> None:
    """Refuse a table of another layout, in which a column of the same name may mean something else."""
    other = next(iter(resembled_layouts(table)), None)
    if not other or other.name == layout.name:
        return
    present, own, theirs = (set(map(plain, names)) for names in (table.names, layout.columns, other.columns))
    foreign = [name for name in other.columns if plain(name) in present - own] or other.header
    absent = [name for name in layout.columns if plain(name) not in present | theirs]
    if foreign and absent:
        raise InputError(
            f"{table.title}: is {other.name}, but {whose} {layout.name}. It has {_some(foreign)} and lacks "
            f"{_some(absent)}, and columns of one name may mean different things in the two. Use rows of one layout."
            + remedy
        )


def check_unrepeated(table: Table, layout: Layout, needed: Sequence[str]) -> None:
    """A repeated name is fine where the layout expects it. Elsewhere nothing says which column is meant."""
    unexpected = {plain(name) for name in table.names if name.endswith(".1")}
    unexpected -= set(map(plain, (*layout.columns, *layout.identifiers)))
    for name in needed:
        if plain(f"{name}.1") in unexpected:
            raise InputError(f"{table.title}: two columns are named '{name.strip()}'. Keep one of them.")


def _check_unmixed(table: Table, complete: Sequence[Layout]) -> None:
    """Rows of two layouts that were joined into one table have the columns of both."""

    def own(layout: Layout, other: Layout) -> set[str]:
        return set(map(plain, layout.kept_columns(False))) - set(map(plain, (*other.columns, *other.identifiers)))

    for first, second in combinations(complete, 2):
        if own(first, second) and own(second, first):
            raise InputError(
                f"{table.title}: has the columns of both {first.name} and {second.name}, in which columns of one "
                "name may mean different things. Use rows of one layout."
            )


def _cells_agree(table: Table, layout: Layout) -> bool:
    """A width alone is weak evidence, so the listed categorical values must be where the layout has them."""
    if not table.numbered:
        return True
    table = named(table, layout)
    return all(
        set(map(plain_value, table.first_cells(name))) & set(map(plain_value, listed))
        for name, listed in layout.categorical.items()
        if listed
    )


def _usual_label_column(table: Table) -> str:
    found = [name for name in map(table.find, _USUAL_LABEL_COLUMNS) if name]
    if len(found) == 1:
        return found[0].strip()
    if table.numbered:
        raise InputError(
            f"{table.title}: has {len(table.numbered)} columns and no header, which fits no known layout. "
            "Add a first line that names the columns, or give them as `header` in a --layout file."
        )
    raise InputError(
        f"{table.title}: is of no known layout, so its label column must be named. "
        f"Give --label one of {_listing(table)}, or describe the table in a --layout file."
    )


def _with_label(layout: Layout, label: str) -> Layout:
    others = dict.fromkeys(layout.label_column, "another label column") | layout.identifiers
    return layout.replace(
        label_column=(label,),
        columns=tuple(name for name in layout.columns if plain(name) != plain(label)),
        identifiers={name: reason for name, reason in others.items() if plain(name) != plain(label)},
    )


def _with_guessed_columns(layout: Layout, table: Table, site_column: str) -> tuple[Layout, list[str]]:
    """All that the layout does not rule out. A column is categorical if most of its first cells are not numbers."""
    identifiers = layout.identifiers | ({site_column: "names the site"} if site_column else {})
    ruled_out = set(map(plain, (*layout.label_column, *identifiers)))
    for name in (*layout.categorical, *layout.artefacts, *layout.identifiers):
        if not table.find(name):
            raise InputError(f"{table.title}: has no column '{name}', which the layout names. Correct the layout.")
    spelled = {plain(name): name for name in (*layout.categorical, *layout.artefacts)}
    columns = {name: spelled.get(plain(name), name.strip()) for name in table.names if plain(name) not in ruled_out}
    if not columns:
        raise InputError(f"{table.title}: has no column beside the label. Give a table with features.")
    cells = {name: table.first_cells(own) for own, name in columns.items() if name not in layout.categorical}
    undecided = [name for name, first in cells.items() if all(map(is_missing, first))]
    textual = [name for name, first in cells.items() if name in undecided or not is_mostly_numbers(first)]
    categorical = dict.fromkeys(textual, ()) | layout.categorical
    return layout.replace(columns=tuple(columns.values()), categorical=categorical, identifiers=identifiers), undecided


def _listing(table: Table) -> str:
    """Labels usually stand last."""
    return _some([name.strip() for name in reversed(table.names)])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
