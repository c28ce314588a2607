"""What the extractor has seen lately, in a table of fixed size. When it is full, the stalest entries give way.

Time is counted in ticks, one for each period. A level is a count that fades, so that at a steady rate it comes to the
count of one minute.
"""

import math

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.records import SECOND, Fields

PERIOD = 2 * SECOND
MINUTE = 60 * SECOND // PERIOD  # ticks
FOREVER = 2**60

ENTRY = np.dtype([("key", "i8"), ("tick", "i8"), ("value", "i8"), ("level", "f4"), ("amount", "f4")])
_LULL, _SPELL = 0.3, 1.4  # different things in the last ten seconds
_WAYS = 4  # places where a key may stand


@per_packet
def fading(ticks: int) -> float:
    return 1.0 if ticks == 0 else math.exp(-ticks / MINUTE)


@per_packet
def find(table: np.ndarray, key: int, tick: int, lifetime: int) -> int:
    """The place of the key, or -1 if it is absent or was last used over `lifetime` ticks ago."""
    first = key & (len(table) - _WAYS)
    for place in range(first, first + _WAYS):
        if table[place].key == key and tick - table[place].tick <= lifetime:
            return place
    return -1


@per_packet
def recall(table: np.ndarray, key: int, tick: int, lifetime: int) -> Fields:
    """The key's entry, which is blank if `find` would miss it. The caller sets its tick."""
    first = key & (len(table) - _WAYS)
    stalest, lowest = first, FOREVER
    for place in range(first, first + _WAYS):
        entry = table[place]
        if entry.key == key:
            if tick - entry.tick <= lifetime:
                return entry
            stalest = place
            break
        # A flood of single packets must not push out what was seen more than once.
        worth = entry.tick + MINUTE * (entry.level > 1)
        if worth < lowest:
            stalest, lowest = place, worth
    entry = table[stalest]
    entry.key, entry.tick, entry.value, entry.level, entry.amount = key, tick, 0, 0, 0
    return entry


@per_packet
def raise_level(table: np.ndarray, key: int, tick: int, time: int, by: float) -> Fields:
    """The entry's `value` is the time at which this spell of activity began. Its `amount` fades as its level does."""
    entry = recall(table, key, tick, 5 * MINUTE)
    if entry.value == 0 or tick - entry.tick > MINUTE // 2:
        entry.value = time
    share = fading(tick - entry.tick)
    entry.level, entry.amount, entry.tick = entry.level * share + by, entry.amount * share, tick
    return entry


@per_packet
def raise_variety(table: np.ndarray, key: int, tick: int, time: int, by: float) -> Fields:
    """As `raise_level`, for a count of different things. Its `amount` is that of the last ten seconds."""
    entry = recall(table, key, tick, 5 * MINUTE)
    share = fading(tick - entry.tick)
    lately = entry.amount * share**6
    if lately < _LULL:
        entry.value = time
    entry.level, entry.amount, entry.tick = entry.level * share + by, min(lately + by, 2 * _SPELL), tick
    return entry


@per_packet
def variety(entry: Fields) -> float:
    """Its level, as far as recent attempts bear it out. An ordinary connection after a scan is no part of it."""
    return entry.level if entry.amount >= _SPELL else 1


@per_packet
def is_fresh(table: np.ndarray, key: int, tick: int) -> bool:
    """Whether the key was not seen in the last minutes. It now is."""
    entry = recall(table, key, tick, 2 * MINUTE)
    was_unseen = entry.level == 0
    entry.level, entry.tick = min(entry.level + 1, 2), tick
    return was_unseen
