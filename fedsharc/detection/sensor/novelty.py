"""What each contact is to its device: usual, or new and kept up for long enough to report."""

import math
from typing import NamedTuple

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.detection.sensor import habits
from fedsharc.detection.sensor.habits import DAY, HOUR, KNOWN, ON_PROBATION, QUARANTINE, REPORTED, entry_for
from fedsharc.packets.devices.memory import MINUTE
from fedsharc.packets.devices.state import NEIGHBOUR, OUT, REPEATS, SPREAD
from fedsharc.packets.records import DNS_PORT, ICMP, ICMP6, SECOND, UDP, Fields, hashed, is_private

NEW_SERVICE, NEW_PEER, NEW_NAME, NEW_RATE, USUAL, UNREMARKABLE = range(6)

_LEARNING = 20 * MINUTE  # after a device is first seen, all that it does becomes its habit
_SETTLED = DAY  # until it has been watched for so long, all that is new must last
_PROBATION, _VISITS = DAY, 3  # after which something new has become a habit, unless it was reported
_LONGEST_GAP = 10 * MINUTE  # that a silence or a restart counts as
_LOOKUP = SECOND  # after a query for a known domain, a new server is taken for its answer
# Something new is reported once it has been tried in this many periods of the last 20 minutes,
_TRIES, _TRIES_MEMORY = 15, 20 * MINUTE
# and in as many again for each so many new things of its kind in the last hours. A phone has new ones all day.
_CHURN, _CHURN_MEMORY = 10, 6 * HOUR
# A device that has lost its server retries in bursts, and tries other names. So a new name or rate must last this long,
_LASTING = 5 * MINUTE
_OUTAGE = 30 * MINUTE  # and unanswered attempts at a known peer this long.
_RATE_MARGIN, _RATE_SLACK = 4, 20
_SWEEPING = 10  # targets
_TIME_PORT = 123


class Tables(NamedTuple):
    clock: np.ndarray  # now, and the extractor's tick at that time
    devices: np.ndarray
    habits: np.ndarray
    blank_device: np.ndarray
    blank_habit: np.ndarray


@per_packet
def judge(
    tables: Tables,
    rows: np.ndarray,
    contacts: np.ndarray,
    are_suspect: np.ndarray,
    is_vouched: bool,
    verdicts: np.ndarray,
) -> None:
    """Gives each contact its verdict, and then learns from it. Traffic that `is_vouched` for is learned at once."""
    clock = tables.clock
    for index in range(len(contacts)):
        contact = contacts[index]
        row = rows[contact.row]
        passed, clock[1] = row.tick - clock[1], row.tick
        clock[0] += passed if 0 <= passed < _LONGEST_GAP else _LONGEST_GAP
        verdicts[index] = _judge(tables, clock[0], row, contact, are_suspect[contact.row], is_vouched)


@per_packet
def _judge(tables: Tables, now: int, row: Fields, contact: Fields, is_suspect: bool, is_vouched: bool) -> int:
    identity = hashed(row.mac, 0) if row.mac else hashed(row.high, row.low)
    device = entry_for(tables.devices, tables.blank_device, identity, now)
    for kind in range(habits.NOVELTY_KINDS if device.last_seen != now else 0):
        device.churn[kind] *= math.exp((device.last_seen - now) / _CHURN_MEMORY)
    device.last_seen = now
    has_name = contact.domain_hash != 0 and contact.side == OUT
    has_one_peer = not (contact.has_many_sources or contact.has_many_targets)
    service_key = habits.service_key(identity, contact)
    own_key = hashed(identity, contact.domain_hash) if has_name else habits.peer_key(service_key, contact)
    if is_suspect:
        # What is usual with one peer is no excuse with another.
        is_general = not has_name and (not has_one_peer or contact.levels[SPREAD] >= _SWEEPING)
        place = habits.find(tables.habits, service_key if is_general else own_key)
        if place >= 0 and habits.is_within(tables.habits[place], contact):
            return USUAL
        device.suspected = now
        return UNREMARKABLE

    if is_vouched:
        device.first_seen = min(device.first_seen, now - _SETTLED)
    is_suspected = device.suspected > 0 and now - device.suspected < QUARANTINE
    is_learning = is_vouched or (now - device.first_seen < _LEARNING and not is_suspected)
    service = entry_for(tables.habits, tables.blank_habit, service_key, now)
    verdict = _judge_habit(service, device, NEW_SERVICE, contact, now, is_learning)
    is_retry = contact.side == OUT and contact.unheard > 0 and not has_name
    if has_one_peer or has_name:
        own = entry_for(tables.habits, tables.blank_habit, own_key, now)
        is_answer = not has_name and _uses_lookup(device, contact) and own.last_seen == 0
        found = _judge_habit(own, device, NEW_NAME if has_name else NEW_PEER, contact, now, is_learning or is_answer)
        if found == NEW_NAME or (found == NEW_PEER and verdict == UNREMARKABLE):
            verdict = found if has_name or service.standing == KNOWN else NEW_SERVICE
        if has_name and own.standing == KNOWN:
            device.lookup_time = contact.first_time
        is_retry &= own.standing == KNOWN
        _learn(own, device, contact, now, is_vouched)
    if not is_learning and _is_too_busy(service, device, contact, now, is_retry) and verdict == UNREMARKABLE:
        verdict = NEW_RATE
    _learn(service, device, contact, now, is_vouched)
    return verdict


@per_packet
def _judge_habit(habit: Fields, device: Fields, kind: int, contact: Fields, now: int, is_learning: bool) -> int:
    """`kind`, if the habit is new and has been kept up."""
    device.churn[kind] += habit.last_seen == 0
    habit.visits += now - habit.last_seen > _LASTING
    habit.last_seen, watched = now, now - device.first_seen
    has_passed = habit.visits > _VISITS and now - max(habit.first_seen, device.suspected) >= _PROBATION
    if is_learning or (has_passed and habit.standing == ON_PROBATION):
        habit.standing = KNOWN
    if habit.standing == KNOWN or watched < _LEARNING or not _may_be_reported(contact):
        return UNREMARKABLE
    # Any device may ping, or ask for the time or a name: only the names tell. A neighbour has its own baseline.
    is_name_or_time = contact.protocol == UDP and contact.port in (DNS_PORT, _TIME_PORT)
    is_to_neighbour = contact.side == OUT and is_private(contact.destination_high, contact.destination_low)
    is_ping = contact.side == OUT and contact.protocol in (ICMP, ICMP6)
    if (is_name_or_time and kind != NEW_NAME) or ((is_to_neighbour or is_ping) and kind == NEW_PEER):
        return UNREMARKABLE
    if _count_try(habit, now) < _TRIES * (1 + device.churn[kind] / _CHURN):
        return UNREMARKABLE
    if (kind == NEW_NAME or watched < _SETTLED) and now - habit.tried_since < _LASTING:
        return UNREMARKABLE
    habit.standing = REPORTED
    return kind


@per_packet
def _is_too_busy(service: Fields, device: Fields, contact: Fields, now: int, is_retry: bool) -> bool:
    usual = service.usual[REPEATS]
    if service.standing != KNOWN or usual == 0 or not _may_be_reported(contact):
        return False
    if contact.levels[REPEATS] <= _RATE_MARGIN * usual + _RATE_SLACK:
        return False
    device.suspected = now
    return _count_try(service, now) >= _TRIES and now - service.tried_since >= (_OUTAGE if is_retry else _LASTING)


@per_packet
def _uses_lookup(device: Fields, contact: Fields) -> bool:
    """A query accounts for the first attempt after it."""
    if contact.side != OUT or contact.attempts == 0 or contact.protocol == NEIGHBOUR or contact.port == DNS_PORT:
        return False
    follows = 0 <= contact.last_time - device.lookup_time <= _LOOKUP
    if follows:
        device.lookup_time = 0
    return follows


@per_packet
def _may_be_reported(contact: Fields) -> bool:
    """Any device asks after absent neighbours and calls out to all, and a stray reply is nobody's doing."""
    return contact.attempts > 0 and not (
        contact.protocol == NEIGHBOUR or contact.is_to_group or contact.is_from_service
    )


@per_packet
def _count_try(habit: Fields, now: int) -> float:
    if now - habit.last_tried > _LASTING:
        habit.tried_since = now
    if habit.last_tried != now:
        habit.tries, habit.last_tried = habit.tries * math.exp((habit.last_tried - now) / _TRIES_MEMORY) + 1, now
    return habit.tries


@per_packet
def _learn(habit: Fields, device: Fields, contact: Fields, now: int, is_vouched: bool) -> None:
    if is_vouched:
        habits.adopt_peaks(habit, contact)
    else:
        habits.learn_peaks(habit, device, contact, now, DAY if now - device.first_seen >= _SETTLED else HOUR)
