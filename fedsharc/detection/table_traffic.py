"""Scores tables, a chunk at a time on all cores."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fedsharc.core.deferred import pa, pc
from fedsharc.core.errors import InputError
from fedsharc.core.parallel import map_in_order
from fedsharc.data.input_files import open_tables
from fedsharc.data.label_places import LabelPlace
from fedsharc.data.layouts.layout import WINDOW
from fedsharc.data.layouts.window_rules import BY_LABEL, LONG, SHORT, comes_from_packets, rules_in
from fedsharc.data.readers.names import plain
from fedsharc.data.readers.tables import Piece, Table
from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Scored

_SOURCE_FILE = "source_file"


class TableTraffic:
    def __init__(self, detector: Detector, source: Path) -> None:
        tables, self.notes = open_tables([source])
        self.detector, self.source, self._layout = detector, source, detector.bundle.layout
        self._matched, self._names_files = list(map(detector.match, tables)), source.is_dir() or len(tables) > 1
        self._has_windows = comes_from_packets(self._layout)
        self.title, self.files = str(source), [table.source.file for table in tables if table.source]
        self.schema = self._joint_schema()
        if self._has_windows and not self._layout.window and any(table.find(WINDOW) for table in tables):
            self.notes.append(
                f"These rows have one window size, but the model knows floods only in windows of {LONG} packets, and "
                f"all else only in windows of {SHORT}. Give the capture itself, which is scored in both."
            )

    def __iter__(self) -> Iterator[Scored]:
        for table, columns in self._matched:
            table.piece_scale = 1 / 8  # several are under way at once, and a sensor has little memory
            score = partial(self._score, table, columns, self._label_place(table))
            yield from map_in_order(score, table.pieces(self._numbers(table), table.names))

    def _score(self, table: Table, columns: dict[str, str], place: LabelPlace | None, piece: Piece) -> Scored:
        chunk = piece.parse()
        rows, window = chunk.checked(table.title, self.detector.strict_columns(table)), table.find(WINDOW)
        if self._has_windows:
            self.detector.check_window_rules(rules_in(rows[window]) if window else {BY_LABEL}, table.title)
        labels = place and place.cells(rows)
        if self._names_files:
            file = Path(table.title).relative_to(self.source).as_posix()
            rows = rows.append_column(_SOURCE_FILE, pa.repeat(file, len(rows)))
        values = self.detector.values(rows, columns)
        garbled = sum(
            pc.match_substring(each, "\ufffd").true_count for each in rows.columns if each.type == pa.string()
        )
        probabilities = self.detector.probabilities(values)
        return Scored(self.detector, lambda: rows, values, probabilities, labels, chunk.left_out, garbled)

    def _label_place(self, table: Table) -> LabelPlace | None:
        try:
            return LabelPlace.find(table, self._layout)
        except InputError:
            return None

    def _numbers(self, table: Table) -> list[str]:
        """The layout's numeric columns are parsed. In the user's others, 007 is not 7 and NA is not empty."""
        numeric = [name for name in self._layout.columns if name not in self._layout.categorical]
        return list(filter(None, map(table.find, numeric + [WINDOW] * self._has_windows)))

    def _joint_schema(self) -> pa.Schema:
        """Files that spell a column differently still fill one column."""
        fields: dict[str, tuple[str, pa.DataType]] = {}
        for table, _ in self._matched:
            numbers = self._numbers(table)
            for name in table.names:
                kind = table.type_of(name, as_number=name in numbers)
                first_name, first_kind = fields.get(plain(name), (name, kind))
                common = pa.float64() if name in numbers else pa.string()
                fields[plain(name)] = first_name, kind if kind == first_kind else common
        return pa.schema([*fields.values(), *[(_SOURCE_FILE, pa.string())] * self._names_files])
