"""Who talked to whom within a row. No model sees this: it is for naming culprits, and for a device's baseline."""

from fedsharc.core.compiled import per_packet
from fedsharc.packets.devices.locality import is_on_link
from fedsharc.packets.devices.memory import find, recall
from fedsharc.packets.devices.state import LEVELS, OUT, PORTS, REPEATS, TARGET_LEVELS, State
from fedsharc.packets.records import DOMAIN_BYTES, Fields, hashed

_APART = 32  # contacts on one side of a row. Past these, only busy ones stay apart,
_BUSY_APART = 256  # and past these, none.
_BUSY = 6  # ports or repeats


@per_packet
def describe(event: Fields, packet: Fields, protocol: int, port: int, is_from_service: bool) -> None:
    """Makes `event` the contact of this packet alone, which its conversation's opener sent."""
    event.source_high, event.source_low, event.source_mac = packet.source_high, packet.source_low, packet.source_mac
    event.destination_high, event.destination_low = packet.destination_high, packet.destination_low
    event.since = event.first_time = event.last_time = packet.time
    event.protocol, event.port, event.last_port, event.is_from_service = protocol, port, port, is_from_service
    event.is_ipv6, event.is_to_group, event.domain_hash = packet.is_ipv6, packet.is_to_group, packet.domain_hash
    event.is_on_link = is_on_link(packet)
    event.packets, event.attempts, event.unheard, event.peers = packet.copies, 0, 0, 0
    for level in range(LEVELS):
        event.levels[level] = 0
    for letter in range(DOMAIN_BYTES if packet.domain_hash else 0):
        event.domain[letter] = packet.domain[letter]


@per_packet
def note_contact(state: State, place: int, side: int, pair: int) -> None:
    """Adds the event to that device's row. A scan's many ports are one contact."""
    if place < 0:
        return
    numbers, device, event = state.numbers[0], state.devices[place], state.event[0]
    for level in range(LEVELS if side == OUT else TARGET_LEVELS):
        device.levels[level] = max(device.levels[level], event.levels[level])
    is_scan, crowd = event.levels[PORTS] >= _BUSY, hashed(hashed(2 * place + side, event.protocol), event.is_to_group)
    key = hashed(hashed(crowd, pair), -1 if is_scan else event.port + (event.domain_hash << 16))
    limit = _BUSY_APART if is_scan or event.levels[REPEATS] >= _BUSY or not event.attempts else _APART
    if device.contacts[side] >= limit and (event.peers or find(state.recent, key, numbers.tick, 0) < 0):
        key = crowd
    entry = recall(state.recent, key, numbers.tick, 0)
    if entry.value:
        _merge(state.contacts[numbers.first_open + entry.value - 1], event)
    elif numbers.contacts < len(state.contacts):
        event.row, event.side = place, side
        state.contacts[numbers.contacts] = event
        numbers.contacts += 1
        device.contacts[side] += 1
        entry.value, entry.level = numbers.contacts - numbers.first_open, 2


@per_packet
def _merge(contact: Fields, event: Fields) -> None:
    contact.has_many_sources |= contact.source_low != event.source_low
    contact.is_on_link &= event.is_on_link and contact.source_mac == event.source_mac
    contact.has_many_targets |= contact.destination_low != event.destination_low
    contact.port, contact.last_port = min(contact.port, event.port), max(contact.last_port, event.port)
    contact.since, contact.last_time = min(contact.since, event.since), max(contact.last_time, event.last_time)
    contact.packets += event.packets
    contact.attempts += event.attempts
    contact.unheard += event.unheard
    contact.peers += event.peers
    for level in range(LEVELS):
        contact.levels[level] = max(contact.levels[level], event.levels[level])
