"""From the user's paths to tables, passing over the files in a download that hold no rows."""

from collections.abc import Iterable
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import built_in_layouts
from fedsharc.data.layouts.recognition import resembled_layouts
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.sources import Source, files_in, find_sources, is_table_name
from fedsharc.data.readers.tables import Table
from fedsharc.data.readers.text_tables import TextTable
from fedsharc.data.readers.typed_tables import ParquetTable


def open_tables(paths: Iterable[str | Path]) -> tuple[list[Table], list[str]]:
    """The tables, and a note on each file that was passed over."""
    sources, reasons = find_sources(paths), {}
    ignored = {plain(name): why for layout in built_in_layouts() for name, why in layout.ignored_files.items()}
    has_other_kinds = not all(source.is_txt or source.is_unread_kind for source in sources)
    extracted = {(source.path.name, source.size) for source in sources if not source.member}
    for source in sources:
        if source.was_named or len(sources) == 1:
            continue
        if reason := ignored.get(stem(source)):
            reasons[source] = reason
        elif source.is_unread_kind:
            reasons[source] = "not a kind of file that is read. If it holds rows, unpack or export it"
        elif source.member and (source.path.name, source.size) in extracted:
            reasons[source] = f"it is there both unpacked and in {source.file.name}, and is read once"
        elif source.is_txt and not _holds_rows(source, must_be_known=has_other_kinds):
            reasons[source] = "not a table of a known layout. If it holds rows, name it"
    # With nothing left, the first file's own fault is the most useful message.
    tables = [open_table(source) for source in [source for source in sources if source not in reasons] or sources]
    passed_over = reasons if len(tables) < len(sources) else {}
    return tables, [f"Passed over {source.path.name}: {reason}." for source, reason in passed_over.items()]


def holds_tables(folder: Path, but: str = "") -> bool:
    """By the files' names. A .txt file may be anything."""
    files = [file for file in files_in(folder) if file.resolve() != Path(but).resolve()]
    return any(is_table_name(file) and not Source(file, 0).is_txt for file in files)


def open_table(source: Source) -> Table:
    with source.open() as (stream, _):
        is_parquet = stream.read(4) == b"PAR1" or source.path.suffix.lower() == ".parquet"
    return ParquetTable(source) if is_parquet else TextTable(source)


def stem(source: Source) -> str:
    """The file's plain name without its suffixes."""
    return plain(source.path.name.split(".")[0])


def _holds_rows(source: Source, must_be_known: bool) -> bool:
    try:
        table = open_table(source)
    except InputError:
        return False
    return bool(resembled_layouts(table)) or not (must_be_known or stem(source) in ("readme", "license", "licence"))
