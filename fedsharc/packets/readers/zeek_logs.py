"""The lines of Zeek's conn.log and dns.log, in TSV or JSON, as columns."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LINE_LENGTH

_TEXTS = ("id.orig_h", "id.resp_h", "proto", "conn_state", "history", "query", "label")
_NUMBERS = ("id.orig_p", "id.resp_p", "duration", "orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes", "qtype")
_TYPES = dict.fromkeys(_TEXTS, pa.string()) | dict.fromkeys(_NUMBERS, pa.float64())
_COMMENT = re.compile(rb"^#.*\n", re.MULTILINE)


def log_kind(first_bytes: bytes) -> str:
    """By its fields: conn, dns, other for another log of Zeek, or nothing."""
    if first_bytes.startswith((b"#separator", b"#fields")):
        names = _field_names(first_bytes)
    elif first_bytes.startswith(b"{"):
        names = [name.decode() for name in re.findall(rb'"([\w.]+)"\s*:', first_bytes.split(b"\n")[0])]
    else:
        return ""
    kind = "conn" if "conn_state" in names else "dns" if "trans_id" in names or "query" in names else "other"
    return kind if "id.orig_h" in names else "other" * ("ts" in names or first_bytes.startswith(b"#"))


def has_labels(first_bytes: bytes) -> bool:
    return "label" in _field_names(first_bytes) or b'"label"' in first_bytes.split(b"\n")[0]


def read_lines(chunks: Iterable[bytes], title: str, skipped: Counter[str]) -> Iterator[pa.Table | None]:
    """The whole lines of each chunk, with `ts` in seconds. None stands for a chunk without any."""
    rest, names, lines = b"", list[str](), 0
    for chunk in chunks:
        text, end, rest = (rest + chunk).rpartition(b"\n")
        if len(rest) > MAX_LINE_LENGTH:
            raise InputError(f"{title}: has a line of over {MAX_LINE_LENGTH:,} bytes. Give a log as Zeek wrote it.")
        # Logs may be joined, each with its own header.
        for part in re.split(rb"(?m)^(?=#fields)", text + end) if b"#fields" in text else [text + end]:
            names = _field_names(part) or names
            yield _parse(part, names, f"{title}, from line {lines + 1:,}", skipped)
            lines += part.count(b"\n")
    if rest.endswith(b"}") or (names and rest.count(b"\t") >= len(names) - 3):
        yield _parse(rest + b"\n", names, f"{title}, line {lines + 1:,}", skipped)
    elif rest.strip() and not rest.startswith(b"#"):
        skipped["cut last line"] += 1


def _field_names(text: bytes) -> list[str]:
    found = re.search(rb"(?m)^#fields\t(.*)", text) if text.startswith(b"#") else None
    return found[1].decode(errors="replace").split() if found else []


def _parse(text: bytes, names: list[str], place: str, skipped: Counter[str]) -> pa.Table | None:
    if not (text := _COMMENT.sub(b"", text) if b"#" in text else text).strip():
        return None
    try:
        table = _parse_tsv(text, names, skipped) if names else _parse_json(text)
        if table["ts"].type == pa.string():
            seconds = pc.divide(table["ts"].cast(pa.timestamp("us", "UTC")).cast(pa.int64()).cast(pa.float64()), 1e6)
            table = table.set_column(table.column_names.index("ts"), "ts", seconds)
    except pa.ArrowException as error:
        raise InputError(f"{place}: is not as Zeek writes it ({str(error)[:150]}). Copy the log again.") from error
    whole = table.filter(
        pc.field("ts").is_valid() & pc.field("id.orig_h").is_valid() & pc.field("id.resp_h").is_valid()
    )
    skipped += Counter({"line without a time or an address": len(table) - len(whole)})
    return whole if len(whole) else None


def _parse_tsv(text: bytes, names: list[str], skipped: Counter[str]) -> pa.Table:
    def skip(_: object) -> str:
        skipped["line with too few or too many fields"] += 1
        return "skip"

    types = _TYPES | {"ts": pa.float64()}
    return csv.read_csv(
        io.BytesIO(text.replace(b"   ", b"\t") if "label" in names else text),  # IoT-23 adds its labels with spaces
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=skip),
        csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            include_missing_columns=True,
            null_values=["-", "(empty)", ""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _parse_json(text: bytes) -> pa.Table:
    time = pa.string() if re.search(rb'"ts"\s*:\s*"', text[:4096]) else pa.float64()
    options = json.ParseOptions(pa.schema(_TYPES | {"ts": time}), unexpected_field_behavior="ignore")
    return json.read_json(io.BytesIO(text), json.ReadOptions(use_threads=False), options)
