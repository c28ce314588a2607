"""Reads tables into segments, on all cores and in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_ROWS
from fedsharc.core.parallel import map_in_order
from fedsharc.core.progress import Progress
from fedsharc.data.cache.entries import clear_entry, draft_folder, entry_for, load_entry, publish_entry, segment_file
from fedsharc.data.cache.segments import Segment, StoredTable, parse_segment
from fedsharc.data.readers.tables import Piece, Table

# Smaller inputs parse in a moment, and leave nothing on the disk.
CACHED_FROM_BYTES = 2**24


@dataclass(frozen=True)
class ParseRequest:
    table: Table
    numbers: tuple[str, ...]  # the table's own names
    texts: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.table.source.size if self.table.source else 0


def store_tables(requests: Sequence[ParseRequest], progress: Progress) -> list[StoredTable]:
    """Together they advance `progress` by 1."""
    is_large, entries = sum(request.size for request in requests) >= CACHED_FROM_BYTES, {}
    for index, request in enumerate(requests):
        if is_large and request.table.source:
            entries[index] = entry_for(request.table.source, (request.table.names, request.numbers, request.texts))
    stored = {
        index: table for index, entry in entries.items() if (table := load_entry(entry, requests[index].table.title))
    }
    unread = {index: request for index, request in enumerate(requests) if index not in stored}
    if unread.keys() & entries.keys():
        stored |= _parse_into_cache(unread, entries, progress)
    else:
        stored |= {
            index: StoredTable(unread[index].table.title, found) for index, found in _parse(unread, {}, progress)
        }
    _check_rows(sum(table.rows for table in stored.values()), requests[-1].table)
    return [stored[index] for index in range(len(requests))]


def _parse_into_cache(
    requests: Mapping[int, ParseRequest], entries: Mapping[int, Path], progress: Progress
) -> dict[int, StoredTable]:
    stored = {}
    with draft_folder() as folder:
        drafts = {index: folder / str(index) for index in requests.keys() & entries.keys()}
        for index, draft in drafts.items():
            clear_entry(entries[index])
            draft.mkdir()
        for index, segments in _parse(requests, drafts, progress):
            table = requests[index].table
            if not table.source:
                stored[index] = StoredTable(table.title, segments)
                continue
            publish_entry(drafts[index], entries[index], table.source, segments)
            if not (loaded := load_entry(entries[index], table.title)):
                raise OSError(f"the entry of {table.title} is incomplete")
            stored[index] = loaded
    return stored


def _parse(
    requests: Mapping[int, ParseRequest], folders: Mapping[int, Path], progress: Progress
) -> Iterator[tuple[int, list[Segment]]]:
    """Each table's segments. The pieces of all tables form one queue, so no core waits at the end of a file."""
    total, rows = sum(request.size + 1 for request in requests.values()), 0

    def queue() -> Iterator[tuple[int, int, Piece]]:
        for index, request in requests.items():
            for place, piece in enumerate(request.table.pieces(request.numbers, request.texts)):
                yield index, place, piece

    def parse(item: tuple[int, int, Piece]) -> tuple[int, Segment, float]:
        index, place, piece = item
        file = segment_file(folders[index], place) if index in folders else None
        return index, parse_segment(piece, requests[index].numbers, file), piece.share

    for index, parsed in groupby(map_in_order(parse, queue()), key=lambda result: result[0]):
        segments = []
        for _, segment, share in parsed:
            segments.append(segment)
            _check_rows(rows := rows + segment.rows, requests[index].table)
            progress.advance(share * (requests[index].size + 1) / total)
        yield index, segments


def _check_rows(rows: int, table: Table) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{table.title}: takes the rows past the limit of {MAX_ROWS:,}. Give fewer files.")
