"""From the user's paths to tables, passing over the files in a download that hold no rows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import Layout, built_in_layouts, matches
from fedsharc.data.layouts.recognition import resembled_layouts
from fedsharc.data.readers.sources import Source, files_in, find_sources, is_table_name, without_suffixes
from fedsharc.data.readers.tables import Table
from fedsharc.data.readers.text_tables import TextTable
from fedsharc.data.readers.typed_tables import JsonTable, ParquetTable
from fedsharc.data.readers.zeek_tables import STARTS, ZeekTable

_PROBED = 6  # of a download's other files


def open_tables(paths: Iterable[str | Path]) -> tuple[list[Table], list[str]]:
    """The tables, and a note on each file that was passed over."""
    sources, reasons = find_sources(paths), {}
    ignored = _ignored(sources)
    has_other_kinds = not all(source.is_vague or source.is_unread_kind for source in sources)
    extracted = {(source.path.name, source.size) for source in sources if not source.member}
    for source in sources:
        if source.was_named or len(sources) == 1:
            continue
        if reason := ignored.get(source):
            reasons[source] = reason
        elif source.is_unread_kind:
            reasons[source] = "not a kind of file that is read. If it holds rows, unpack or export it"
        elif source.member and (source.path.name, source.size) in extracted:
            reasons[source] = f"it is there both unpacked and in {source.file.name}, and is read once"
        elif source.is_vague and not _holds_rows(source, must_be_known=has_other_kinds):
            reasons[source] = "not a table of a known layout. If it holds rows, name it"
    # With nothing left, the first file's own fault is the most useful message.
    tables = [open_table(source) for source in [source for source in sources if source not in reasons] or sources]
    passed_over = reasons if len(tables) < len(sources) else {}
    return tables, [f"Passed over {source.path.name}: {reason}." for source, reason in passed_over.items()]


def holds_tables(folder: Path, but: str = "") -> bool:
    """By the files' names. A .txt or .log file may be anything."""
    files = [file for file in files_in(folder) if file.resolve() != Path(but).resolve()]
    return any(is_table_name(file) and not Source(file, 0).is_vague for file in files)


def open_table(source: Source) -> Table:
    with source.open() as (stream, _):
        first = stream.read(16)
    if first.startswith(b"PAR1") or source.path.suffix.lower() == ".parquet":
        return ParquetTable(source)
    if first.startswith(b'{"'):
        return JsonTable(source)
    return ZeekTable(source) if first.startswith(STARTS) else TextTable(source)


def is_named(source: Source, pattern: str) -> bool:
    """A pattern that ends in a slash names a folder close above it."""
    names = source.path.parts[-3:-1] if pattern.endswith("/") else [without_suffixes(source.path.name)]
    return any(matches(pattern, name) for name in names)


def _ignored(sources: Sequence[Source]) -> dict[Source, str]:
    """The files that a dataset's download has beside its rows. Elsewhere, a features.csv may well hold rows."""
    found = dict[Source, str]()
    for layout in built_in_layouts():
        for pattern, why in layout.ignored_files.items():
            if not (own := [source for source in sources if is_named(source, pattern)]):
                continue
            others = [source for source in sources if source not in (*own, *found) and not source.is_unread_kind]
            # Rows of the layout itself are passed over only for more of them.
            is_larger = sum(each.size for each in own) > 1.1 * sum(each.size for each in others)
            if is_larger and layout in (_layouts_of(own[0]) or ()):
                continue
            if any(layout in (_layouts_of(source) or ()) for source in others[:: len(others) // _PROBED + 1]):
                found |= dict.fromkeys(own, why)
    return found


def _layouts_of(source: Source) -> list[Layout] | None:
    """None if it is no table."""
    try:
        return resembled_layouts(open_table(source))
    except InputError:
        return None


def _holds_rows(source: Source, must_be_known: bool) -> bool:
    """An unlabelled Zeek log beside other files is what the labelled one was made from."""
    if (layouts := _layouts_of(source)) is None:
        return False
    if must_be_known and layouts and isinstance(table := open_table(source), ZeekTable):
        return any(map(table.find, layouts[0].label_column))
    return bool(layouts) or not (must_be_known or any(is_named(source, name) for name in ("readme", "licen*e")))
