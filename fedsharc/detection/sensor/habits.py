"""A device's habits: the services, peers and domains that it has dealings with, and how busy each has been.

Time is in ticks of the baseline's own clock, which runs only while the sensor does.
"""

import math

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.devices import state as kept
from fedsharc.packets.devices.conversations import EPHEMERAL_PORTS
from fedsharc.packets.devices.memory import MINUTE
from fedsharc.packets.records import UDP, Fields, hashed, is_private

# What a contact is to its device.
UNUSUAL, USUAL, NEW_SERVICE, NEW_PEER, NEW_NAME, NEW_RATE = range(6)

HOUR = 60 * MINUTE
LEARNING = 20 * MINUTE  # after a device is first seen, all that it does becomes its habit
_PROBATION = HOUR  # after which something new has become a habit, unless it was reported
_QUARANTINE = 10 * MINUTE  # for which a peak waits, and is dropped if the device comes under suspicion
_LONGEST_GAP = 10 * MINUTE  # that a silence or a restart counts as
_LOOKUP = 3  # ticks after a query for a known domain, in which a new server is taken for its answer
# Something new is reported once it has been tried in this many periods of the last half hour,
_STRIKES, _STRIKE_MEMORY = 15, 30 * MINUTE
# and in as many again for each so many new things of its kind in the last hours. A phone has new ones all day.
_CHURN, _CHURN_MEMORY = 10, 6 * HOUR
# A device that has lost its server retries in bursts, and tries other names. So a new name or rate must last this long,
_LASTING = 5 * MINUTE
_OUTAGE = 30 * MINUTE  # and unanswered attempts at a known peer this long.
_SETTLED = 24 * HOUR  # Until it has been watched for so long, all that is new must last.
_MARGIN, _RATE_MARGIN, _RATE_SLACK = 2, 4, 20
_SLACK, _PACKET_SLACK = 2, 100
_MANY_PORTS = 6
_TIME_PORT = 123
_WAYS = 8

_PACKETS, _PEERS, _MEASURES = kept.LEVELS, kept.LEVELS + 1, kept.LEVELS + 2  # beside a contact's levels
_ON_PROBATION, _KNOWN, _REPORTED = range(3)
HABIT = np.dtype(
    [
        ("key", "i8"),
        ("born", "i4"),
        ("seen", "i4"),
        ("struck", "i4"),  # a device's: when it was last under suspicion
        ("waiting_since", "i4"),  # a device's: its last query for a known domain
        ("strikes", "f4"),
        ("spell", "i4"),  # when they began
        ("standing", "i4"),
        ("usual", "f4", (_MEASURES,)),  # peaks. A device's: its churn, for each kind of novelty
        ("waiting", "f4", (_MEASURES,)),
    ]
)
CLOCK = np.dtype([("now", "i8"), ("extractor_tick", "i8")])


@per_packet
def judge(
    habits: np.ndarray,
    clock: Fields,
    rows: np.ndarray,
    contacts: np.ndarray,
    are_suspect: np.ndarray,
    is_vouched: bool,
    verdicts: np.ndarray,
) -> None:
    """Gives each contact its verdict, and then learns from it. Traffic that `is_vouched` for is learned at once."""
    for index in range(len(contacts)):
        contact = contacts[index]
        row = rows[contact.row]
        passed, clock.extractor_tick = row.tick - clock.extractor_tick, row.tick
        clock.now += passed if 0 <= passed < _LONGEST_GAP else _LONGEST_GAP
        verdicts[index] = _judge(habits, clock.now, row, contact, are_suspect[contact.row], is_vouched)


@per_packet
def _judge(habits: np.ndarray, now: int, row: Fields, contact: Fields, is_suspect: bool, is_vouched: bool) -> int:
    identity = hashed(row.mac, 0) if row.mac else hashed(row.high, row.low)
    device = _habit(habits, identity, now)
    if device.seen != now:
        for kind in (NEW_SERVICE, NEW_PEER, NEW_NAME):
            device.usual[kind] *= math.exp((device.seen - now) / _CHURN_MEMORY)
    device.seen, device.standing = now, _KNOWN
    if is_vouched:
        device.born = min(device.born, now - _SETTLED)
    service_key = hashed(
        hashed(identity, 4 * contact.protocol + 2 * contact.side + contact.is_to_group), _service_of(contact)
    )
    is_crowd, has_name = (
        contact.has_many_sources or contact.has_many_targets,
        contact.domain_hash != 0 and contact.side == kept.OUT,
    )
    # The habit that describes it best: whoever else may use a service at some rate, a stranger may not.
    own_key = hashed(identity, contact.domain_hash) if has_name else hashed(service_key, _peer_of(contact))
    if is_suspect and not is_vouched:
        place = _find(habits, own_key if has_name or (contact.side == kept.IN and not is_crowd) else service_key)
        if place >= 0 and _is_within(habits[place], contact):
            return USUAL
        device.struck = now
        return UNUSUAL

    is_learning = is_vouched or (now - device.born < LEARNING and not _is_tainted(device, now))
    service = _habit(habits, service_key, now)
    verdict = _weigh(service, device, NEW_SERVICE, contact, now, is_learning)
    is_retry = contact.side == kept.OUT and contact.unheard > 0 and contact.domain_hash == 0
    if not is_crowd or has_name:
        own = _habit(habits, own_key, now)
        is_looked_up = contact.side == kept.OUT and not has_name and now - device.waiting_since <= _LOOKUP
        is_answer = is_looked_up and own.seen == 0
        found = _weigh(own, device, NEW_NAME if has_name else NEW_PEER, contact, now, is_learning or is_answer)
        if found == NEW_NAME or (found == NEW_PEER and verdict == UNUSUAL):
            verdict = found if has_name or service.standing == _KNOWN else NEW_SERVICE
        if has_name and own.standing == _KNOWN:
            device.waiting_since = now
        is_retry &= own.standing == _KNOWN
        _learn(own, device, contact, now, is_vouched)
    usual_rate = service.usual[kept.REPEATS]
    if not is_vouched and service.standing == _KNOWN and now - device.born >= LEARNING and usual_rate > 0:
        is_faster = contact.levels[kept.REPEATS] > _RATE_MARGIN * usual_rate + _RATE_SLACK and _may_be_reported(contact)
        if is_faster and _strike(service, now) >= _STRIKES and verdict == UNUSUAL:
            verdict = NEW_RATE if now - service.spell >= (_OUTAGE if is_retry else _LASTING) else UNUSUAL
        if is_faster:
            device.struck = now
    _learn(service, device, contact, now, is_vouched)
    return verdict


@per_packet
def _weigh(habit: Fields, device: Fields, kind: int, contact: Fields, now: int, is_learning: bool) -> int:
    """`kind` if the habit is new and has been kept up for long enough to tell."""
    if habit.seen == 0:
        device.usual[kind] += 1
    has_passed = habit.standing == _ON_PROBATION and now - max(habit.born, device.struck) >= _PROBATION
    habit.seen = now
    if is_learning or has_passed:
        habit.standing = _KNOWN
    # Any device may ask for the time or for a name. It is the names that tell.
    is_errand = contact.domain_hash != 0 or (contact.protocol == UDP and contact.port == _TIME_PORT)
    # A neighbour's own baseline tells who is new to it.
    is_to_neighbour = contact.side == kept.OUT and is_private(contact.destination_high, contact.destination_low)
    if (is_errand and kind != NEW_NAME) or (is_to_neighbour and kind == NEW_PEER):
        return UNUSUAL
    if habit.standing == _KNOWN or not _may_be_reported(contact) or now - device.born < LEARNING:
        return UNUSUAL
    if _strike(habit, now) < _STRIKES * (1 + device.usual[kind] / _CHURN):
        return UNUSUAL
    if (kind == NEW_NAME or now - device.born < _SETTLED) and now - habit.spell < _LASTING:
        return UNUSUAL
    habit.standing = _REPORTED
    return kind


@per_packet
def _may_be_reported(contact: Fields) -> bool:
    """Any device asks after absent neighbours and calls out to all, and a stray reply is nobody's doing."""
    return contact.attempts > 0 and not (
        contact.protocol == kept.NEIGHBOUR or contact.is_to_group or contact.is_from_service
    )


@per_packet
def _strike(habit: Fields, now: int) -> float:
    if now - habit.struck > _LASTING:
        habit.spell = now
    if habit.struck != now:
        habit.strikes, habit.struck = habit.strikes * math.exp((habit.struck - now) / _STRIKE_MEMORY) + 1, now
    return habit.strikes


@per_packet
def _is_tainted(device: Fields, now: int) -> bool:
    return device.struck > 0 and now - device.struck < _QUARANTINE


@per_packet
def _learn(habit: Fields, device: Fields, contact: Fields, now: int, is_vouched: bool) -> None:
    """An attack's first rows look harmless, so a peak counts only once nothing has come of it."""
    is_dropped = device.struck >= habit.waiting_since or habit.standing != _KNOWN
    is_due, is_tainted = now - habit.waiting_since >= _QUARANTINE, _is_tainted(device, now)
    for measure in range(_MEASURES):
        found = _measure(contact, measure)
        if is_vouched or (is_due and not is_dropped):
            habit.usual[measure] = max(habit.usual[measure], found if is_vouched else habit.waiting[measure])
        habit.waiting[measure] = (
            0 if is_tainted else found if is_due or is_dropped else max(found, habit.waiting[measure])
        )
    if is_due or is_dropped:
        habit.waiting_since = now


@per_packet
def _is_within(habit: Fields, contact: Fields) -> bool:
    for measure in range(_MEASURES):
        slack = _PACKET_SLACK if measure in (_PACKETS, kept.NAME_BYTES) else _SLACK
        if _measure(contact, measure) > _MARGIN * habit.usual[measure] + slack:
            return False
    return habit.standing == _KNOWN


@per_packet
def _measure(contact: Fields, measure: int) -> float:
    return contact.packets if measure == _PACKETS else contact.peers if measure == _PEERS else contact.levels[measure]


@per_packet
def _service_of(contact: Fields) -> int:
    if contact.port != contact.last_port or contact.levels[kept.PORTS] >= _MANY_PORTS:
        return -1
    return min(contact.port, EPHEMERAL_PORTS)


@per_packet
def _peer_of(contact: Fields) -> int:
    """A neighbour keeps its MAC when its address changes, and a server its network."""
    if contact.side == kept.IN and contact.is_on_link:
        return contact.source_mac
    is_inward = contact.side == kept.IN
    high, low = (
        (contact.source_high, contact.source_low) if is_inward else (contact.destination_high, contact.destination_low)
    )
    return high >> 16 if high else low if is_private(high, low) else low >> 8


@per_packet
def _find(habits: np.ndarray, key: int) -> int:
    first = key & (len(habits) - _WAYS)
    for place in range(first, first + _WAYS):
        if habits[place].key == key:
            return place
    return -1


@per_packet
def _habit(habits: np.ndarray, key: int, now: int) -> Fields:
    """A new one takes the place of the stalest. What was seen for only a moment gives way first."""
    place = _find(habits, key)
    if place >= 0:
        return habits[place]
    first, lowest = key & (len(habits) - _WAYS), 2**62
    for way in range(first, first + _WAYS):
        worth = habits[way].seen + 1000 * min(habits[way].seen - habits[way].born, HOUR) if habits[way].key else -1
        if worth < lowest:
            place, lowest = way, worth
    habit = habits[place]
    habit.key, habit.born, habit.standing = key, now, _ON_PROBATION
    habit.seen = habit.struck = habit.waiting_since = habit.strikes = habit.spell = 0
    for measure in range(_MEASURES):
        habit.usual[measure] = habit.waiting[measure] = 0
    return habit
