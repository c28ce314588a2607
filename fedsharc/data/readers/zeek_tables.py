"""A Zeek log as a table: tab-separated under its own kind of header."""

from __future__ import annotations

import re
from typing import IO

from fedsharc.core.deferred import pa
from fedsharc.data.readers.tables import Chunk
from fedsharc.data.readers.text_tables import Block, TextTable

STARTS = (b"#separator", b"#fields")
_COMMENT = re.compile(r"^#(fields\t|.*)", re.MULTILINE)


class ZeekTable(TextTable):
    def _read_lines(self, text: IO[str], size: int) -> str:
        """Other comments become blank, so that lines keep their numbers. IoT-23 adds its labels with three spaces."""
        lines = super()._read_lines(text, size).replace("   ", "\t")
        return _COMMENT.sub("", lines) if "#" in lines else lines

    def _parse(self, block: Block, schema: pa.Schema) -> Chunk:
        chunk = super()._parse(block, schema)
        for reason in ("blank line", "line above the header", "repeated header"):
            chunk.left_out.pop(reason, None)
        return chunk
