"""The lines of Zeek's conn.log and dns.log, in TSV or JSON, as columns."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MAX_LINE_LENGTH

Lines = dict[str, np.ndarray]  # field -> float64 with NaN, or bytes objects with b"", where a line has none

_TEXTS = ("id.orig_h", "id.resp_h", "proto", "conn_state", "history", "query", "label")
_NUMBERS = (
    "ts",
    "id.orig_p",
    "id.resp_p",
    "duration",
    "orig_pkts",
    "orig_ip_bytes",
    "resp_pkts",
    "resp_ip_bytes",
    "qtype",
)
_UNSET = (b"-", b"(empty)", b"")
_NO_TEXT, _NO_NUMBER = dict.fromkeys(_UNSET, b""), dict.fromkeys(_UNSET, b"nan")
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


def read_lines(chunks: Iterable[bytes], title: str, skipped: Counter[str]) -> Iterator[Lines | None]:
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


def some_lines(lines: Lines, chosen: np.ndarray | slice) -> Lines:
    return {name: column[chosen] for name, column in lines.items()}


def _field_names(text: bytes) -> list[str]:
    found = re.search(rb"(?m)^#fields\t(.*)", text) if text.startswith(b"#") else None
    return found[1].decode(errors="replace").split() if found else []


def _parse(text: bytes, names: list[str], place: str, skipped: Counter[str]) -> Lines | None:
    """Without Arrow, which would be a third of a light sensor."""
    if not (text := _COMMENT.sub(b"", text) if b"#" in text else text).strip():
        return None
    try:
        lines = _parse_tsv(text, names, skipped) if names else _parse_json(text)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{place}: is not as Zeek writes it ({str(error)[:150]}). Copy the log again.") from error
    is_whole = ~np.isnan(lines["ts"]) & lines["id.orig_h"].astype(bool) & lines["id.resp_h"].astype(bool)
    skipped += Counter({"line without a time or an address": int((~is_whole).sum())})
    return lines if is_whole.all() and len(is_whole) else some_lines(lines, is_whole) if is_whole.any() else None


def _parse_tsv(text: bytes, names: list[str], skipped: Counter[str]) -> Lines:
    text = text.replace(b"   ", b"\t") if "label" in names else text  # IoT-23 adds its labels with spaces
    written = list(filter(None, text.splitlines()))
    whole = [line for line in written if line.count(b"\t") == len(names) - 1]
    skipped += Counter({"line with too few or too many fields": len(written) - len(whole)})
    cells, count = b"\t".join(whole).split(b"\t") if whole else [], len(whole)
    lines = {name: np.full(count, np.nan) for name in _NUMBERS} | {
        name: np.array([b""] * count, object) for name in _TEXTS
    }
    for name in lines.keys() & names:
        own = cells[names.index(name) :: len(names)]
        if name in _TEXTS:
            lines[name] = np.fromiter(map(_NO_TEXT.get, own, own), object, count)
        else:
            lines[name] = np.fromiter(map(float, map(_NO_NUMBER.get, own, own)), float, count)
    return lines


def _parse_json(text: bytes) -> Lines:
    joined = b",".join(line for line in text.splitlines() if line.strip())
    written = json.loads(f"[{joined.decode(errors='replace')}]")
    lines = {
        name: np.array([(line.get(name) or "").encode(errors="replace") for line in written], object) for name in _TEXTS
    }
    lines["ts"] = np.array([_seconds(line.get("ts")) for line in written], float)
    return lines | {name: np.array([line.get(name) for line in written], float) for name in _NUMBERS[1:]}


def _seconds(time: Any) -> Any:
    if not isinstance(time, str):
        return time
    if not (moment := datetime.fromisoformat(time)).tzinfo:
        raise ValueError(f"the time {time} has no zone")
    return moment.timestamp()
