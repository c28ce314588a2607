"""Zeek's lines to header records: the packets that each connection must have had, spread evenly over its time."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fedsharc.core.errors import InputError
from fedsharc.packets import records
from fedsharc.packets.readers.dns_names import read_question
from fedsharc.packets.readers.zeek_logs import Lines, some_lines
from fedsharc.packets.records import ACK, FIN, PACKET, PSH, RST, SECOND, SYN, in_time_order, join, parse_address, pick

# Zeek logs a connection when it has ended or been idle for five minutes, so lines come out of order.
_HELD_SECONDS, _MAX_HELD = 900, 2**18
_LIVE_SECONDS = 2.0  # on the wall clock, for which a live log is held
_LAST_SECONDS = 300  # of a longer connection count, at its mean rate
_LINES_AT_ONCE = 1024
_TOO_LATE = 30 * SECOND
_PROTOCOLS = {"tcp": records.TCP, "udp": records.UDP, "icmp": records.ICMP}
_PLAUSIBLE_SECONDS = 2**33


def records_of(
    pieces: Iterable[Lines | np.ndarray | None], title: str, is_live: Callable[[], bool], ordinary_only: bool
) -> Iterator[np.ndarray]:
    """In time order. Of a labelled log, `ordinary_only` keeps the connections that are benign.

    Pieces that are records already pass straight through.
    """
    held, newest, told, released = [np.zeros(0, PACKET)], 0, 0, time.monotonic()

    def release(until: int, most_kept: int) -> np.ndarray:
        nonlocal held, told, released
        waiting = in_time_order(join(held))
        count = max(int(np.searchsorted(waiting["time"], until)), len(waiting) - most_kept)
        held, ready, released = [waiting[count:]], waiting[:count], time.monotonic()
        # What comes too late counts now, but minutes of a stream must not pass for one burst.
        late = ready[: np.searchsorted(ready["time"], told - _TOO_LATE)]
        late["time"], late["copies"] = told - _TOO_LATE, late["copies"].clip(max=1)
        told = max(told, ready["time"].max(initial=0))
        return ready

    for piece in pieces:
        if isinstance(piece, np.ndarray):
            yield piece
            continue
        for start in range(0, len(piece["ts"]) if piece else 0, _LINES_AT_ONCE):
            lines = some_lines(piece or {}, slice(start, start + _LINES_AT_ONCE))
            if ordinary_only:
                lines = some_lines(lines, _each(lines["label"], lambda text: text.lower() in ("", "benign", "normal")))
            if not len(made := _Lines(lines, title).records()):
                continue
            if (latest := int(made["time"].max())) < newest - 4 * _HELD_SECONDS * SECOND:  # an older log follows
                yield release(0, 0)
                newest = told = 0
            held, newest = [*held, made], max(newest, latest)
            if sum(map(len, held)) > 2 * _MAX_HELD:
                yield release(newest - _HELD_SECONDS * SECOND, _MAX_HELD)
        if is_live():
            yield release(0, 0) if time.monotonic() - released > _LIVE_SECONDS else held[0][:0]
    yield release(0, 0)


def merged(first: Iterator[np.ndarray], second: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Two series in time order, as one."""
    behind, ahead = filter(len, first), filter(len, second)
    waiting = next(ahead, None)
    while waiting is not None and (arrived := next(behind, None)) is not None:
        if arrived["time"][-1] > waiting["time"][-1]:
            arrived, waiting, behind, ahead = waiting, arrived, ahead, behind
        count = np.searchsorted(waiting["time"], arrived["time"][-1])
        yield in_time_order(join([arrived, waiting[:count]]))
        waiting = waiting[count:]
    yield from [] if waiting is None else [waiting]
    yield from behind
    yield from ahead


def _distinct(column: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Its texts, and each line's place among them."""
    cells = column.tolist()
    places = {text: place for place, text in enumerate(dict.fromkeys(cells))}
    return [text.decode(errors="replace") for text in places], np.fromiter(
        map(places.__getitem__, cells), int, len(cells)
    )


def _each(column: np.ndarray, convert: Callable[[str], Any]) -> np.ndarray:
    texts, places = _distinct(column)
    return np.array(list(map(convert, texts)))[places]


class _Lines:
    def __init__(self, lines: Lines, title: str) -> None:
        self._lines, self._title, self._count = lines, title, len(lines["ts"])
        self._histories, self._history_of = _distinct(lines["history"])

    def records(self) -> np.ndarray:
        if not self._count:
            return np.zeros(0, PACKET)
        try:
            self._addresses = {side: _each(self._lines[f"id.{side}_h"], parse_address) for side in ("orig", "resp")}
        except ValueError as error:
            raise InputError(f"{self._title}: {str(error)[:150]}. Give the log as Zeek wrote it.") from error
        forth, back = self._template("orig", "resp"), self._template("resp", "orig")
        is_connection = self._lines["conn_state"].astype(bool)
        parts = [
            self._queries(forth),
            self._packets(forth, "orig", is_connection),
            self._packets(back, "resp", is_connection),
        ]
        return join(parts)

    def _number(self, name: str, most: float) -> np.ndarray:
        return np.nan_to_num(self._lines[name]).clip(0, most)

    def _has(self, letter: str) -> np.ndarray:
        return np.array([letter in history for history in self._histories])[self._history_of]

    def _template(self, source: str, destination: str) -> np.ndarray:
        made = np.zeros(self._count, PACKET)
        made["time"] = np.rint(self._number("ts", _PLAUSIBLE_SECONDS) * 1e6).astype(np.int64) * 1000
        made["protocol"] = _each(self._lines["proto"], lambda name: _PROTOCOLS.get(name, 0))
        is_icmp = made["protocol"] == records.ICMP
        for end, side in (("source", source), ("destination", destination)):
            made[f"{end}_high"], made[f"{end}_low"] = self._addresses[side].T
            made[f"{end}_port"] = self._number(f"id.{side}_p", 65535) * ~is_icmp
        made["is_ipv6"], low = made["source_low"] >> 32 != 0xFFFF, made["destination_low"]
        is_ipv4_group = (low >> 28 & 15 == 14) | (low & 255 == 255)
        made["is_to_group"] = np.where(made["destination_high"], made["destination_high"] >> 56 == -1, is_ipv4_group)
        if source == "orig":  # ICMP's type stands in for its port
            kind = self._number("id.orig_p", 255)
            is_error = np.where(made["is_ipv6"], kind == 1, kind == 3)
            made["message"] = is_icmp * np.select(
                [np.isin(kind, (8, 13, 128)), is_error], [records.ECHO_REQUEST, records.UNREACHABLE]
            )
        return made

    def _queries(self, forth: np.ndarray) -> np.ndarray:
        """They stand for no packet, since conn.log counts those."""
        lines = np.flatnonzero(self._lines["query"].astype(bool))
        lines = lines[forth["destination_port"][lines] == records.DNS_PORT]
        made, kinds = pick(forth, lines), self._number("qtype", 65535)[lines].astype(int).tolist()
        names = self._lines["query"][lines]
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            labels = b"".join(bytes([len(label[:63])]) + label[:63] for label in name.split(b".") if label)
            question = np.frombuffer(labels + b"\0" + kind.to_bytes(2), np.uint8)
            read_question(question, 0, len(question), made[index])
        return made

    def _packets(self, template: np.ndarray, side: str, is_connection: np.ndarray) -> np.ndarray:
        """One side's: the first alone, then a record for each second."""
        is_tcp, is_opener = template["protocol"] == records.TCP, side == "orig"
        has = {letter: self._has(letter if is_opener else letter.lower()) for letter in "SHADFR"}
        packets = np.maximum(self._number(f"{side}_pkts", 2**40), is_opener).astype(np.int64) * is_connection
        duration = self._number("duration", 1e8)
        template["length"] = (self._number(f"{side}_ip_bytes", 2**60) / packets.clip(1)).clip(28, 65535) + 14
        counted = np.minimum(duration, _LAST_SECONDS)
        rest = np.rint((packets - 1).clip(0) * np.where(duration > counted, counted / duration.clip(1), 1)).astype(
            np.int64
        )
        pieces = np.minimum(rest, np.ceil(counted).astype(np.int64) + 1) + (packets > 0)
        line = np.repeat(np.arange(len(pieces)), pieces)
        step, steps = np.arange(len(line)) - (pieces.cumsum() - pieces)[line], (pieces[line] - 1).clip(1)
        made = pick(template, line)
        shares = rest[line] * step // steps - rest[line] * (step - 1) // steps
        made["copies"] = np.where(step, shares.clip(max=2**30), 1)
        seconds = np.where(step, (duration - counted)[line] + counted[line] * step / steps, 0)
        # A nanosecond apart: the query, the first packet, its reply, and the rest.
        made["time"] += (seconds * SECOND).astype(np.int64) + 1 + 2 * (step > 0) + (not is_opener)
        ending = np.select([has["R"], has["F"]], [RST, FIN | ACK], ACK)
        going = np.select([has["D"], has["A"], has["S"], has["H"]], [PSH | ACK, ACK, SYN, SYN | ACK], ending)
        opening = np.select([has["S"], has["H"]], [SYN, SYN | ACK], going)
        is_end = (step == steps) & (ending[line] != ACK)
        made["tcp_flags"] = is_tcp[line] * np.select([step == 0, is_end], [opening[line], ending[line]], going[line])
        return made
