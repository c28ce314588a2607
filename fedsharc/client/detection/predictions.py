"""From input files to a file of predictions, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetWriter

from fedsharc.client.detection.detector import Detector
from fedsharc.shared.data.names import plain
from fedsharc.shared.data.opening import open_tables
from fedsharc.shared.data.tables import Table
from fedsharc.shared.errors import InputError
from fedsharc.shared.spreadsheets import write_batches

_ADDED = {"source_file": pa.string(), "predicted": pa.string(), "confidence": pa.float32()}


@dataclass
class Findings:
    notes: list[str]
    predicted: Counter[str] = field(default_factory=Counter)  # class -> rows
    left_out: Counter[str] = field(default_factory=Counter)  # reason -> lines that were not rows
    incomplete: int = 0  # rows that lack some of the model's features
    empty: int = 0  # rows that lack all of them, and have no prediction
    rare: Counter[str] = field(default_factory=Counter)  # feature -> cells with a value that training hardly saw
    garbled: int = 0  # cells of text that were not UTF-8


def detect(detector: Detector, source: Path, out: Path | IO[bytes]) -> Findings:
    """Write each row of a file or a folder with its prediction: to a .csv or .parquet file, or as CSV to a stream."""
    opened, notes = open_tables([source])
    if isinstance(out, Path):
        _check_destination(out, opened)
    matched = [detector.match(table) for table in opened]
    schema = _output_schema(detector, [table for table, _ in matched], source.is_dir() or len(opened) > 1)
    findings = Findings(notes)
    batches = (batch for match in matched for batch in _scored(detector, *match, source, schema, findings))
    if isinstance(out, Path):
        _write_file(batches, schema, out)
    else:
        write_batches(batches, schema, out)
    return findings


def _numbers(detector: Detector, table: Table) -> list[str]:
    """The layout's numeric columns are parsed. The rest are the user's, in which 007 is not 7 and NA is not empty."""
    layout = detector.bundle.layout
    return [own for name in layout.columns if name not in layout.categorical and (own := table.find(name))]


def _output_schema(detector: Detector, tables: Sequence[Table], names_files: bool) -> pa.Schema:
    """Files that spell a column differently still fill one column."""
    fields: dict[str, tuple[str, pa.DataType]] = {}
    for table in tables:
        numbers = _numbers(detector, table)
        for name in table.names:
            kind = table.type_of(name, as_number=name in numbers)
            first_name, first_kind = fields.get(plain(name), (name, kind))
            fields[plain(name)] = (
                first_name,
                kind if kind == first_kind else pa.float64() if name in numbers else pa.string(),
            )
    added = {name: kind for name, kind in _ADDED.items() if names_files or name != "source_file"}
    for table in tables:
        if taken := next(filter(None, map(table.find, added)), None):
            raise InputError(f"{table.title}: the output would have two columns '{taken}'. Rename that one.")
    return pa.schema([*fields.values(), *added.items()])


def _scored(
    detector: Detector, table: Table, columns: dict[str, str], source: Path, schema: pa.Schema, findings: Findings
) -> Iterator[pa.RecordBatch]:
    file = Path(table.title).relative_to(source).as_posix()
    for piece in table.pieces(_numbers(detector, table), table.names):
        chunk = piece.parse()
        values = detector.values(chunk.batch, columns)
        probabilities, missing = detector.score(values), np.isnan(values)
        is_empty, best = missing.all(axis=1), probabilities.argmax(axis=1)
        findings.left_out += chunk.left_out
        findings.predicted += Counter(
            dict(zip(detector.bundle.model.classes, np.bincount(best[~is_empty]).tolist(), strict=False))
        )
        findings.incomplete += int((missing.any(axis=1) & ~is_empty).sum())
        findings.empty += int(is_empty.sum())
        findings.rare += detector.count_rare(values)
        texts = [column for column in chunk.batch.columns if column.type == pa.string()]
        findings.garbled += sum(pc.match_substring(column, "\ufffd").true_count for column in texts)
        cells = {
            "sourcefile": pa.repeat(file, len(values)),
            **dict(zip(map(plain, chunk.batch.schema.names), chunk.batch.columns, strict=True)),
            "predicted": pa.array(detector.bundle.model.classes).take(pa.array(best, mask=is_empty)),
            "confidence": pa.array(probabilities.max(axis=1), mask=is_empty),
        }
        filled = [
            cells.get(plain(column.name), pa.nulls(len(values))).cast(column.type, safe=False) for column in schema
        ]
        yield pa.record_batch(filled, schema=schema)


def _check_destination(out: Path, tables: Sequence[Table]) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: predictions are written as .csv or .parquet. End the name in one of those.")
    if out.exists() and any(table.source and out.samefile(table.source.file) for table in tables):
        raise InputError(f"{out}: is one of the input files, and would be overwritten. Choose another --out.")


def _write_file(batches: Iterator[pa.RecordBatch], schema: pa.Schema, out: Path) -> None:
    """All or nothing, so that a failure leaves an earlier file of that name whole."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as scratch:
            partial = Path(scratch) / out.name
            with partial.open("wb") as file:
                if out.suffix.lower() == ".csv":
                    write_batches(batches, schema, file)
                else:
                    with ParquetWriter(file, schema) as writer:
                        for batch in batches:
                            writer.write_batch(batch)
            partial.replace(out)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from error
