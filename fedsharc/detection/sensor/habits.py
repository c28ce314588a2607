"""A device's habits: the services, peers and domains that it has dealings with, and how busy each has been.

Time is in ticks of the baseline's own clock, which runs only while the sensor does.
"""

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.devices import state
from fedsharc.packets.devices.conversations import EPHEMERAL_PORTS
from fedsharc.packets.devices.memory import MINUTE
from fedsharc.packets.records import Fields, hashed, is_private

HOUR = 60 * MINUTE
DAY = 24 * HOUR
QUARANTINE = 10 * MINUTE  # for which a peak waits, and is dropped if the device comes under suspicion
ON_PROBATION, KNOWN, REPORTED = range(3)
NOVELTY_KINDS = 3  # services, peers and names

_PACKETS, _PEERS, _MEASURES = state.LEVELS, state.LEVELS + 1, state.LEVELS + 2  # beside a contact's levels
_MARGIN, _SLACK, _PACKET_SLACK = 2, 2, 100
_MANY_PORTS = 6
_WAYS = 8

_ENTRY = [("key", "i8"), ("first_seen", "i4"), ("last_seen", "i4")]
DEVICE = np.dtype(
    [
        *_ENTRY,
        ("lookup_time", "i8"),  # nanoseconds, of its last query for a known domain that no connection has followed
        ("suspected", "i4"),  # when it last was
        ("churn", "f4", (NOVELTY_KINDS,)),  # new things of each kind, fading
    ]
)
HABIT = np.dtype(
    [
        *_ENTRY,
        ("standing", "i4"),
        ("visits", "i4"),  # with a pause before each
        ("tries", "f4"),  # periods in which it was new, or too busy; fading
        ("tried_since", "i4"),
        ("last_tried", "i4"),
        ("pending_since", "i4"),
        ("usual", "f4", (_MEASURES,)),  # peaks
        ("pending", "f4", (_MEASURES,)),  # peaks in quarantine
    ]
)


@per_packet
def find(table: np.ndarray, key: int) -> int:
    first = key & (len(table) - _WAYS)
    for place in range(first, first + _WAYS):
        if table[place].key == key:
            return place
    return -1


@per_packet
def entry_for(table: np.ndarray, blank: np.ndarray, key: int, now: int) -> Fields:
    """A new one takes the place of the stalest. What was seen for only a moment gives way first."""
    place = find(table, key)
    if place < 0:
        first, lowest = key & (len(table) - _WAYS), 2**62
        for way in range(first, first + _WAYS):
            known_for = min(table[way].last_seen - table[way].first_seen, HOUR)
            worth = table[way].last_seen + 1000 * known_for if table[way].key else -(2**62)
            if worth < lowest:
                place, lowest = way, worth
        table[place] = blank[0]
        table[place].key, table[place].first_seen = key, now
    return table[place]


@per_packet
def is_within(habit: Fields, contact: Fields) -> bool:
    for measure in range(_MEASURES):
        if _measure(contact, measure) > _MARGIN * habit.usual[measure] + _slack(measure):
            return False
    return habit.standing == KNOWN


@per_packet
def adopt_peaks(habit: Fields, contact: Fields) -> None:
    for measure in range(_MEASURES):
        habit.usual[measure] = max(habit.usual[measure], _measure(contact, measure))


@per_packet
def learn_peaks(habit: Fields, device: Fields, contact: Fields, now: int, doubling: int) -> None:
    """An attack's first rows look harmless, so a peak counts only once nothing has come of it.

    A peak takes at least `doubling` ticks to double, so that an attack cannot creep up.
    """
    waited = now - habit.pending_since
    is_dropped = device.suspected >= habit.pending_since or habit.standing != KNOWN
    is_suspected = device.suspected > 0 and now - device.suspected < QUARANTINE
    for measure in range(_MEASURES):
        usual, found = habit.usual[measure], _measure(contact, measure)
        if waited >= QUARANTINE and not is_dropped:
            ceiling = usual + (usual + _slack(measure)) * min(waited / doubling, 1) if usual else np.inf
            habit.usual[measure] = max(usual, min(habit.pending[measure], ceiling))
        is_fresh = waited >= QUARANTINE or is_dropped
        habit.pending[measure] = 0 if is_suspected else found if is_fresh else max(found, habit.pending[measure])
    if waited >= QUARANTINE or is_dropped:
        habit.pending_since = now


@per_packet
def _measure(contact: Fields, measure: int) -> float:
    return contact.packets if measure == _PACKETS else contact.peers if measure == _PEERS else contact.levels[measure]


@per_packet
def _slack(measure: int) -> int:
    return _PACKET_SLACK if measure in (_PACKETS, state.NAME_BYTES) else _SLACK


@per_packet
def service_key(identity: int, contact: Fields) -> int:
    is_range = contact.port != contact.last_port or contact.levels[state.PORTS] >= _MANY_PORTS
    port = -1 if is_range else min(contact.port, EPHEMERAL_PORTS)
    return hashed(hashed(identity, 4 * contact.protocol + 2 * contact.side + contact.is_to_group), port)


@per_packet
def peer_key(service: int, contact: Fields) -> int:
    """A neighbour keeps its MAC when its address changes, and a server its network."""
    if contact.side == state.IN and contact.is_on_link:
        return hashed(service, contact.source_mac)
    high = contact.source_high if contact.side == state.IN else contact.destination_high
    low = contact.source_low if contact.side == state.IN else contact.destination_low
    return hashed(service, high >> 16 if high else low if is_private(high, low) else low >> 8)
