"""What a text file's first lines show: its delimiter, where its header is, and how it writes numbers."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

from fedsharc.data.readers.notation import Notation, looks_numeric

_DELIMITERS = ",;\t|"
_RECORDS = 500


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str]  # the columns' numbers, where the file has none
    title_lines: int
    skipped_lines: int  # the title and the header
    first_rows: list[list[str]]
    notation: Notation


def sniff(text: str) -> Dialect:
    """Raises ValueError with the end of a sentence about the file."""
    if not text.strip():
        raise ValueError("is empty. Copy or export it again")
    if "\0" in text:
        line = text[: text.index("\0")].count("\n") + 1
        raise ValueError(f"is not a text table or a Parquet file: line {line} has a NUL byte. Save the table as CSV")
    readings = {delimiter: _records(text, delimiter) if delimiter in text else [] for delimiter in _DELIMITERS}
    # Decimal commas can cut the rows evenly too, but not the header.
    delimiter = max(readings, key=lambda delimiter: _usual_width(readings[delimiter])[::-1])
    records = readings[delimiter]
    width, _ = _usual_width(records)
    if not width:
        raise ValueError("has no line of several cells. Separate them with commas, semicolons or tabs")
    place, is_header = _find_header([cells for cells, _ in records], width)
    header, title_lines = records[place][0], records[place - 1][1] if place else 0
    rows = [cells for cells, _ in records[place + is_header :] if len(cells) == len(header) and cells != header]
    rows = rows if is_header else [header, *rows]
    return Dialect(
        delimiter=delimiter,
        header=header if is_header else [str(column) for column in range(len(header))],
        title_lines=title_lines,
        skipped_lines=records[place][1] if is_header else title_lines,
        first_rows=rows,
        # Semicolons are the mark of a locale with decimal commas, where 1.234 may well be a thousand.
        notation=Notation.shown_by(chain.from_iterable(rows), default="." * (delimiter != ";")),
    )


def _records(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    """Each record's cells, and the line on which it ends."""
    reader, records = csv.reader(io.StringIO(text), delimiter=delimiter), []
    try:
        for cells in islice(reader, _RECORDS):
            records.append((cells, reader.line_num))
    except csv.Error:
        pass  # an open quote, which the reader will place if this is the right delimiter
    return records


def _usual_width(records: list[tuple[list[str], int]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many records have it."""
    widths = Counter(len(cells) for cells, _ in records if len(cells) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _find_header(records: list[list[str]], width: int) -> tuple[int, bool]:
    """The fullest record above the first row of numbers. If all of them are titles, that row, which is no header."""
    filled, full, first_row = [], [], len(records)
    for place, record in enumerate(records):
        filled.append(cells := [cell for cell in record if cell.strip()])
        if len(cells) > max(width / 2, 1):
            if sum(map(looks_numeric, cells)) >= len(cells) / 2:
                first_row = place
                break
            full.append(place)
    if full:
        # An index column has no name, so a header may be one short of its rows.
        return max(full, key=lambda place: (len(records[place]) == width, min(len(filled[place]), width - 1))), True
    if first_row == len(records):
        raise ValueError("has no line that names most of its columns. Add a header")
    # pandas numbers the columns of an array, and users add a label to those.
    numbers = list(filter(looks_numeric, filled[first_row]))
    return first_row, numbers == filled[first_row][: len(numbers)] == [
        str(place) for place in range(max(len(numbers), 2))
    ]
