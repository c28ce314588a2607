"""Who is behind a row that looks like an attack: the contacts that bear its class out, by attacker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedsharc.packets.devices import state as kept
from fedsharc.packets.records import TCP, is_private, pick

FLOOD, SCAN, SWEEP, GUESSING, SPOOFING, TUNNEL = "Flood", "Scan", "Sweep", "Guessing", "Spoofing", "Tunnel"
_BESIDE = 0.25  # of the strongest attacker's strength
_CROWD, _STRONG = 8, 0.2  # sources of a flood, and the share of it that makes one stand out


@dataclass(frozen=True)
class Sign:
    """How a kind of attack shows in a contact."""

    strength: Callable[[np.ndarray], np.ndarray]
    least: float  # for the strongest attacker of a row that a model suspects
    plain: float  # for anyone, whoever else is there


@dataclass(frozen=True)
class Culprit:
    kind: str
    contacts: np.ndarray
    is_crowd: bool = False  # of many sources, which may be forged


def _level(level: int, is_outward: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    return lambda contacts: contacts["levels"][:, level] * ((contacts["side"] == kept.OUT) | (not is_outward))


def _flooding(contacts: np.ndarray) -> np.ndarray:
    """A stream that nobody answers must be far quicker than a series of attempts to be as telling."""
    is_sweep = contacts["levels"][:, kept.SPREAD] >= SIGNS[SWEEP].least
    return np.maximum(contacts["attempts"], contacts["unheard"] / 5) * ~is_sweep


def _sweeping(contacts: np.ndarray) -> np.ndarray:
    """Devices try whole lists of servers on the Internet, for the time or to find their peers."""
    is_near = np.array(list(map(is_private, contacts["destination_high"], contacts["destination_low"])), bool)
    return _level(kept.SPREAD, is_outward=True)(contacts) * np.where(
        is_near | (contacts["protocol"] == kept.NEIGHBOUR), 1, 0.6
    )


def _guessing(contacts: np.ndarray) -> np.ndarray:
    levels = contacts["levels"]
    return np.maximum(levels[:, kept.LOGINS], levels[:, kept.REPEATS] * (contacts["protocol"] == TCP) / 20)


def _spoofing(contacts: np.ndarray) -> np.ndarray:
    levels = contacts["levels"]
    return np.maximum(
        levels[:, kept.CONFLICTS], levels[:, kept.CLAIMS] / np.where(levels[:, kept.CLAIMED] > 1.5, 1, 4)
    ) * (contacts["side"] == kept.OUT)


SIGNS = {
    FLOOD: Sign(_flooding, 10, 200),
    SCAN: Sign(_level(kept.PORTS), 10, 20),
    SWEEP: Sign(_sweeping, 15, 30),
    GUESSING: Sign(_guessing, 7, 20),
    SPOOFING: Sign(_spoofing, 3, 10),
    TUNNEL: Sign(_level(kept.NAMES, is_outward=True), 6, 60),
}
_ANY = Sign(lambda contacts: contacts["attempts"] + contacts["packets"] / 10, 1, np.inf)  # of a user's own class


def find_culprits(
    kind: str, contacts: np.ndarray, is_usual: np.ndarray, must_be_plain: bool = False
) -> Iterator[Culprit]:
    """From one row's contacts. Those that are usual for the device may explain the row, but are nobody's fault."""
    sign = SIGNS.get(kind, _ANY)
    strengths, least = sign.strength(contacts), sign.plain if must_be_plain else sign.least
    for side in (kept.OUT, kept.IN):
        own = np.flatnonzero((contacts["side"] == side) & (strengths > 0))
        if not len(own):
            continue
        ends = contacts["source_mac"] if kind == SPOOFING else contacts["source_low"] ^ contacts["source_high"]
        is_many = contacts["has_many_sources"][own] & (kind != SPOOFING)
        _, sources = np.unique(np.where(is_many, 0, ends[own]), return_inverse=True)
        totals = np.zeros(sources.max() + 1)
        (np.add if kind == FLOOD else np.maximum).at(totals, sources, strengths[own])
        bar = min(max(least, _BESIDE * totals.max()), sign.plain)
        is_named = totals >= bar
        if kind == FLOOD:
            # Of many sources, only the strong and the local ones are worth an incident each.
            is_local = np.zeros(len(totals), bool)
            is_local[sources] = list(map(is_private, contacts["source_high"][own], contacts["source_low"][own]))
            stands_out = is_named & (is_local | (totals >= _STRONG * totals.sum()))
            stands_out[sources[is_many]] = False
            rest = own[~stands_out[sources]]
            if is_many.any() or (~stands_out).sum() > _CROWD:
                is_named, unusual = stands_out, rest[~is_usual[rest]]
                if strengths[unusual].sum() >= min(max(least, totals.sum() / 2), sign.plain):
                    yield Culprit(kind, pick(contacts, unusual), is_crowd=True)
        for source in np.flatnonzero(is_named):
            members = own[sources == source]
            # The attacker's other doings are no part of it.
            members = members[strengths[members] >= (_BESIDE * strengths[members].max() if kind == FLOOD else bar / 2)]
            if not is_usual[members].all():
                yield Culprit(kind, pick(contacts, members[~is_usual[members]]), bool(is_many[sources == source].any()))


def contacts_by_row(contacts: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each of these rising rows, the places of its contacts."""
    places = np.flatnonzero(np.isin(contacts["row"], rows))
    places = places[np.argsort(contacts["row"][places], kind="stable")]
    return zip(rows.tolist(), np.split(places, np.searchsorted(contacts["row"][places], rows[1:])), strict=False)
