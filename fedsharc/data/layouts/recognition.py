"""Which layout a table has, as far as its header and first rows can tell."""

from collections.abc import Sequence

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import Layout, built_in_layouts
from fedsharc.data.readers.names import plain, plain_value, some
from fedsharc.data.readers.tables import Table

# A table with under half of a layout's columns is still of its family if nearly all its own are known.
_MIN_KNOWN, _MIN_KNOWN_SHARE = 10, 0.8


def resembled_layouts(table: Table) -> list[Layout]:
    """The built-in layouts that the table's header suggests, the closest first."""

    def distance(layout: Layout) -> tuple[int, bool, int, int, bool]:
        own, known = _plain_names(named(table, layout)), layout.known_columns
        respelled = len(_plain_names(table) - known)
        is_short = bool(lacking_columns(table, layout))
        return len(own - known), is_short, respelled, len(known - own), plain(layout.name) not in plain(table.title)

    def is_resembled(layout: Layout) -> bool:
        own = _plain_names(named(table, layout))
        is_excerpt = len(own & layout.known_columns) >= max(_MIN_KNOWN, _MIN_KNOWN_SHARE * len(own))
        has_most = len(lacking_columns(table, layout)) < len(layout.kept_columns(False)) / 2
        return (is_excerpt or (has_most and len(own & layout.known_columns) >= _MIN_KNOWN)) and _cells_agree(
            table, layout
        )

    return sorted(filter(is_resembled, built_in_layouts()), key=distance)


def _plain_names(table: Table) -> set[str]:
    return set(map(plain, table.names)) - {"unnamed0"}


def named(table: Table, layout: Layout) -> Table:
    """With the layout's spelling of each column. A table without a header takes the layout's, if it is as wide.

    Empty columns and an index do not count, and it may lack labels and identifiers at its end.
    """
    header, columns = layout.header, table.numbered
    if not columns:
        return _respelled(table, layout)
    if header and len(columns) > len(header):
        columns = [name for name in columns if any(map(str.strip, table.first_cells(name)))]
    if header and len(columns) == len(header) + 1 and _is_index(table.first_cells(columns[0])):
        columns = columns[1:]
    optional = set(map(plain, (*layout.label_column, *layout.label_detail, *layout.identifiers)))
    fits = 0 < len(columns) <= len(header) and set(map(plain, header[len(columns) :])) <= optional
    return table.renamed(dict(zip(columns, header, strict=False))) if fits else table


def _respelled(table: Table, layout: Layout) -> Table:
    new_names, known = {}, layout.known_columns if layout.synonyms else set()
    for group in layout.synonyms:
        ours = next((name for name in group if plain(name) in known), None)
        if ours and not table.find(ours) and (theirs := next(filter(None, map(table.find, group)), None)):
            new_names[theirs] = ours
    return table.renamed(new_names) if new_names else table


def _is_index(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def lacking_columns(table: Table, layout: Layout) -> list[str]:
    """Copies often come without the artefacts, which no run needs."""
    present = _plain_names(named(table, layout))
    return [name for name in layout.kept_columns(keep_artefacts=False) if plain(name) not in present]


def check_layout(table: Table, layout: Layout, whose: str, remedy: str = "") -> None:
    """Refuse a table of another layout, in which a column of the same name may mean something else."""
    lacking = lacking_columns(table, layout)
    other = next(iter(resembled_layouts(table)), None) if lacking else None
    if not other or other.name == layout.name:
        return
    foreign = _only_in(other, layout, table) or other.header
    absent = [name for name in lacking if plain(name) not in set(map(plain, other.columns))]
    if foreign and absent:
        raise InputError(
            f"{table.title}: is {other.name}, but {whose} {layout.name}. It has {some(foreign)} and lacks "
            f"{some(absent)}, and columns of one name may mean different things in the two. Use rows of one layout."
            + remedy
        )


def check_unrepeated(table: Table, layout: Layout, needed: Sequence[str]) -> None:
    """A repeated name is fine where the layout expects it. Elsewhere nothing says which column is meant."""
    unexpected = {plain(name) for name in table.names if name.endswith(".1")} - layout.known_columns
    for name in needed:
        if plain(f"{name}.1") in unexpected:
            raise InputError(f"{table.title}: two columns are named '{name.strip()}'. Keep one of them.")


def check_unmixed(table: Table, complete: Sequence[Layout]) -> None:
    """Rows of two layouts that were joined into one table have the columns of both. The closest comes first."""
    for other in complete[1:]:
        if _only_in(complete[0], other, table) and _only_in(other, complete[0], table):
            raise InputError(
                f"{table.title}: has the columns of both {complete[0].name} and {other.name}, in which columns of one "
                "name may mean different things. Use rows of one layout."
            )


def _only_in(layout: Layout, other: Layout, table: Table) -> list[str]:
    """The table's columns that are features of `layout`, and that `other` does not know under any spelling."""
    features, known = set(map(plain, layout.kept_columns(False))), other.known_columns
    pairs = zip(named(table, layout).names, named(table, other).names, strict=True)
    return [ours.strip() for ours, theirs in pairs if plain(ours) in features and plain(theirs) not in known]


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
