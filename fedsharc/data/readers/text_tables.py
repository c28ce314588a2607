"""Delimited text, in blocks of whole lines. Arrow parses a block; one that it stumbles on is read line by line."""

from __future__ import annotations

import codecs
import csv
import io
import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

import numpy as np

from fedsharc.core.deferred import pa, pa_csv
from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LINE_LENGTH
from fedsharc.data.readers.dialect import sniff
from fedsharc.data.readers.faults import LINES, Fault, described, raise_all
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.notation import MISSING_CELLS, is_missing, looks_numeric
from fedsharc.data.readers.sources import Source, check_expansion
from fedsharc.data.readers.tables import Chunk, Piece, Table
from fedsharc.data.readers.totals import is_totals_row

BLOCK = 2**23  # characters
_ARROW_BLOCK = 2**18  # bytes, and so twice the longest line
_HEAD = 2**18
_MAX_WRONG_LINES = 1000  # in a block, past which reading on would only be slow
_MIN_NUMBERS = 5  # columns, for a line without any to stand out
_FLAGS = ("True", "False", "TRUE", "FALSE", "true", "false")


@dataclass(frozen=True)
class Block:
    text: bytes  # UTF-8, each line ending in a line feed
    first_line: int
    lines: int
    share: float
    is_last: bool = False


class TextTable(Table):
    def __init__(self, source: Source) -> None:
        self.title, self._source = str(source.path), source
        with source.open() as (stream, _):
            head = self._read_lines(_decoded(stream), _HEAD)
        try:
            self._dialect = sniff(head)
        except ValueError as error:
            raise InputError(f"{self.title}: {error}.") from error
        self._count_lines(head.encode(), first_line=1)
        super().__init__(self.title, self._dialect.header, self._dialect.first_rows, source)

    def pieces(self, numbers: Collection[str], others: Collection[str]) -> Iterator[Piece]:
        types = {name: pa.float64() if name in numbers else pa.string() for name in self.names}
        schema = pa.schema({name: kind for name, kind in types.items() if name in numbers or name in others})
        for block in self._blocks():
            yield Piece(partial(self._parse, block, schema), block.share)

    def _blocks(self) -> Iterator[Block]:
        with self._source.open() as (stream, stored):
            text, line, read, unpacked = _decoded(stream), self._dialect.skipped_lines + 1, 0, 0
            for _ in range(self._dialect.skipped_lines):
                text.readline()
            previous = None
            while lines := self._read_lines(text, int(BLOCK * self.piece_scale)).encode():
                unpacked += len(lines)
                check_expansion(self._source.path, stored.tell(), unpacked)
                if previous:
                    yield previous
                previous = Block(
                    lines, line, self._count_lines(lines, line), (stored.tell() - read) / self._source.size
                )
                line, read = line + previous.lines, stored.tell()
            if unpacked > BLOCK and not self._source.member and hasattr(os, "posix_fadvise"):
                # It is read once. Left in memory, a large download would push out its own parsed columns.
                os.posix_fadvise(stored.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield replace(previous or Block(b"", line, 0, 1.0), is_last=True)

    def _read_lines(self, text: IO[str], size: int) -> str:
        lines = text.read(size) + text.readline(MAX_LINE_LENGTH + 1)
        # A quoted cell may hold line breaks.
        is_open, more = '"' in lines and lines.count('"') % 2, ""
        while is_open and len(more) <= MAX_LINE_LENGTH and (line := text.readline(MAX_LINE_LENGTH + 1)):
            is_open, more = not line.count('"') % 2, more + line
        lines += more
        return lines if not lines or lines.endswith("\n") else lines + "\n"

    def _count_lines(self, text: bytes, first_line: int) -> int:
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        if len(too_long := np.flatnonzero(np.diff(ends, prepend=-1) > MAX_LINE_LENGTH + 1)):
            raise InputError(
                f"{self.title}, line {first_line + too_long[0]}: is longer than the limit of {MAX_LINE_LENGTH:,} "
                "bytes. Check that the file has one row on each line."
            )
        return len(ends)

    def _parse(self, block: Block, schema: pa.Schema) -> Chunk:
        left_out = Counter[str]()
        if is_first := block.first_line == self._dialect.skipped_lines + 1:
            left_out["line above the header"] = self._dialect.title_lines
        if is_first and self._has_units(schema):
            left_out["line of units"], text = 1, block.text.partition(b"\n")[2]
            block = replace(block, text=text, first_line=block.first_line + 1, lines=block.lines - 1)
        while True:
            chunk = self._parse_with_arrow(block, schema) or self._parse_by_line(block, schema)
            above, line_feed, last = (block.text if block.is_last else b"").rstrip().rpartition(b"\n")
            if not (
                block.is_last and is_totals_row(last.decode().split(self._dialect.delimiter), chunk.batch, is_first)
            ):
                return replace(chunk, left_out=chunk.left_out + left_out)
            left_out["totals row"] += 1
            block = replace(block, text=above + line_feed, lines=(above + line_feed).count(b"\n"))

    def _has_units(self, schema: pa.Schema) -> bool:
        """Whether the line under the header has words, and not one number, where the numbers belong."""
        numbers = [column.name for column in schema if column.type == pa.float64()]
        cells = [cell for name in numbers for cell in self.first_cells(name)[:1] if not is_missing(cell)]
        return len(numbers) >= _MIN_NUMBERS and bool(cells) and not any(map(looks_numeric, cells))

    def _parse_with_arrow(self, block: Block, schema: pa.Schema) -> Chunk | None:
        """None if the block holds anything but plain rows and empty lines."""
        numbers = [column.name for column in schema if column.type == pa.float64()]
        is_quoted = b'"' in block.text
        # A header of numbers would pass for a row.
        if not numbers or (is_quoted and block.text.count(b'"') % 2) or self._is_numbered:
            return None
        flags = [name for name in numbers if self.first_rows and self.first_rows[0][self.names.index(name)] in _FLAGS]
        types = dict(zip(schema.names, schema.types, strict=True)) | dict.fromkeys(flags, pa.bool_())
        if self._dialect.notation.decimal and (batch := self._read_csv(block, types)):
            # A row of empty cells, or a line break in a cell, would be miscounted.
            if all(batch[name].null_count for name in numbers) or (is_quoted and len(batch) < block.lines):
                return None
            return Chunk(batch.cast(schema), Counter({"blank line": block.lines - len(batch)}))
        # Some column has cells that only `Notation` can read, or none can.
        batch = self._read_csv(block, dict.fromkeys(schema.names, pa.string()))
        if not batch or len(batch) < block.lines:
            return None
        chunk = self.parse_numbers(batch, numbers, self._dialect.notation, lambda row: f"line {block.first_line + row}")
        # A repeated header has no numbers either.
        return None if all(chunk.batch[name].null_count for name in numbers) else chunk

    def _read_csv(self, block: Block, types: dict[str, pa.DataType]) -> pa.RecordBatch | None:
        # Arrow goes over a block once for each column, so one should fit the CPU's cache. It cannot cut quoted text.
        size = len(block.text) + 1 if b'"' in block.text else _ARROW_BLOCK
        with suppress(pa.ArrowInvalid):
            table = pa_csv.read_csv(
                pa.py_buffer(block.text),
                pa_csv.ReadOptions(column_names=self.names, use_threads=False, block_size=size),
                pa_csv.ParseOptions(delimiter=self._dialect.delimiter),
                pa_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=MISSING_CELLS,
                    decimal_point=self._dialect.notation.decimal or ".",
                    check_utf8=False,
                ),
            )
            return table.combine_chunks().to_batches()[0] if len(table) else None
        return None

    @property
    def _is_numbered(self) -> bool:
        return self._dialect.skipped_lines > self._dialect.title_lines and self._dialect.header[-1].isdecimal()

    def _parse_by_line(self, block: Block, schema: pa.Schema) -> Chunk:
        rows, lines, left_out, faults = self._split_lines(block)
        cells = dict(zip(self.names, zip(*rows, strict=True) if rows else [()] * len(self.names), strict=True))
        batch = pa.record_batch({name: pa.array(cells[name], pa.string()) for name in schema.names})
        numbers = [column.name for column in schema if column.type == pa.float64()]
        chunk = self.parse_numbers(batch, numbers, self._dialect.notation, lambda row: f"line {lines[row]}")
        if len(faults) > _MAX_WRONG_LINES:
            raise_all(described(self.title, [Fault(faults[0], len(faults))]))
        return Chunk(chunk.batch, left_out, ({LINES: Fault(faults[0], len(faults))} if faults else {}) | chunk.faults)

    def _split_lines(self, block: Block) -> tuple[list[list[str]], list[int], Counter[str], list[str]]:
        """The rows, the line on which each starts, the lines that are not rows, and what is wrong with the others."""
        text, header = block.text.decode(), list(map(plain, self._dialect.header))
        final_line = block.first_line + text.rstrip().count("\n") if block.is_last else None
        reader = csv.reader(io.StringIO(text), delimiter=self._dialect.delimiter, strict=True)
        rows, lines, left_out, faults, line = [], [], Counter[str](), [], block.first_line
        try:
            for cells in reader:
                if not any(map(str.strip, cells)):
                    left_out["blank line"] += 1
                elif len(cells) < len(header) and line == final_line:
                    left_out["cut last line"] += 1
                elif len(cells) != len(header):
                    faults.append(
                        f"line {line}: has {len(cells)} cells, but the header has {len(header)}. "
                        "Correct or remove the line"
                    )
                elif plain(cells[-1]) == header[-1] and list(map(plain, cells)) == header:
                    left_out["repeated header"] += 1
                else:
                    rows.append(cells)
                    lines.append(line)
                line = block.first_line + reader.line_num
        except csv.Error as error:
            if line != final_line:
                raise InputError(f"{self.title}, line {line}: its quotes do not pair up. Correct the line.") from error
            left_out["cut last line"] += 1
        return rows, lines, left_out, faults


def _decoded(stream: IO[bytes]) -> IO[str]:
    is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # type: ignore[attr-defined]
    return io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", errors="replace")
