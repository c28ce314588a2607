"""Which devices a packet belongs to. A device is a local address, and -1 stands for none."""

from fedsharc.core.compiled import per_packet
from fedsharc.packets.devices.memory import FOREVER, MINUTE, find, raise_level, recall
from fedsharc.packets.devices.state import IN, MAX_DEVICES, PEERS, State
from fedsharc.packets.records import ADVERTISEMENT, IPV4_PREFIX, SOLICITATION, Fields, hashed, is_private

_FIRST_TIMES_TO_LIVE = (64, 128, 255)  # a packet that still has one of these has passed no router
_HELD = 10 * MINUTE  # for so long after it was last heard, an address stays with its MAC
# Forged sources must not fill the table. So many addresses are taken in a period at their first packet,
_ADMISSIONS = 1024
_PROOF = 8  # and the others after this many.
_ADDRESSES = 4  # further ones in a minute, for a MAC that has one
_CROWD = 64  # new peers in a period
_HANDOVER = MINUTE // 6  # of silence, after which a newcomer may have been given the address
_CANDIDATES = 32  # for giving way, when it is full
_OWNER, _TALLY = 1, 3


@per_packet
def device_at(state: State, key: int) -> int:
    place = find(state.addresses, key, 0, FOREVER)
    if place < 0:
        return -1
    entry = state.addresses[place]
    entry.tick = state.numbers[0].tick
    return entry.value if state.devices[entry.value].key == key else -1


@per_packet
def is_on_link(packet: Fields) -> bool:
    is_neighbourly = packet.message in (SOLICITATION, ADVERTISEMENT)
    return packet.source_mac != 0 and (is_neighbourly or packet.time_to_live in _FIRST_TIMES_TO_LIVE)


@per_packet
def ends_of(state: State, packet: Fields, source: int, destination: int, is_claim: bool) -> tuple[int, int, bool]:
    """The sending and the receiving device, by the keys of the two addresses; and if it claims another's address."""
    is_neighbourly = packet.message in (SOLICITATION, ADVERTISEMENT)
    is_direct = is_on_link(packet)
    sender, receiver = device_at(state, source), -1 if packet.is_to_group else device_at(state, destination)
    is_to_home = not packet.is_to_group and _is_home(state, packet.destination_high, packet.destination_low)
    if receiver < 0 and is_to_home and not is_neighbourly:
        receiver = admit_if_busy(state, destination, packet.destination_high, packet.destination_low, True)
    is_conflict = is_neighbourly and sender >= 0 and _is_anothers(state, sender, packet, is_claim)
    if is_conflict or is_claim:
        return _claimant(state, packet), receiver, is_conflict
    if packet.source_high == 0 and packet.source_low in (0, IPV4_PREFIX):  # it has no address yet
        return -1, receiver, False

    is_local = is_neighbourly or _is_home(state, packet.source_high, packet.source_low)
    is_foreign = not is_local and not is_to_home
    may_be_local = is_local or (is_foreign and is_direct and not _has_home(state, packet.source_high))
    owner = _owner(state, packet) if is_direct and sender < 0 else -1
    if sender < 0 and may_be_local:
        sender = _admit_source(state, packet, source, owner, receiver)
    if sender >= 0 and is_direct and may_be_local:
        _bind(state, sender, packet)
    if sender < 0 and owner >= 0:
        state.event[0].owner_high, state.event[0].owner_low = state.devices[owner].high, state.devices[owner].low
        if receiver < 0:
            return owner, -1, False
    if is_foreign and not (_is_local(state, sender) or _is_local(state, receiver)):
        if sender < 0:
            sender = admit_if_busy(state, source, packet.source_high, packet.source_low, False)
        if receiver < 0 and not packet.is_to_group:
            receiver = admit_if_busy(state, destination, packet.destination_high, packet.destination_low, False)
    return sender, receiver, False


@per_packet
def _admit_source(state: State, packet: Fields, key: int, owner: int, receiver: int) -> int:
    """At its first packet, unless that may well be forged."""
    tick, is_neighbourly = state.numbers[0].tick, packet.message in (SOLICITATION, ADVERTISEMENT)
    is_second = owner >= 0 and not is_neighbourly
    if is_second and raise_level(state.recent, hashed(packet.source_mac, _OWNER), tick, 1, 0).level >= _ADDRESSES:
        return -1
    is_amid_crowd = (
        receiver >= 0 and state.devices[receiver].tick == tick and state.devices[receiver].counts[IN, PEERS] > _CROWD
    )
    if state.numbers[0].admitted < _ADMISSIONS and not is_second and not is_amid_crowd:
        return _admit(state, key, packet.source_high, packet.source_low, True)
    sender = admit_if_busy(state, key, packet.source_high, packet.source_low, True)
    if is_second and sender >= 0:
        raise_level(state.recent, hashed(packet.source_mac, _OWNER), tick, 1, 1)
    return sender


@per_packet
def holds(state: State, address: int, mac: int) -> bool:
    holder = device_at(state, address)
    return holder >= 0 and state.devices[holder].mac == mac


@per_packet
def admit_if_busy(state: State, key: int, high: int, low: int, is_local: bool) -> int:
    tally = raise_level(state.recent, hashed(key, _TALLY), state.numbers[0].tick, 0, 1)
    return _admit(state, key, high, low, is_local) if tally.level >= _PROOF else -1


@per_packet
def _claimant(state: State, packet: Fields) -> int:
    """A doubtful claim counts against the MAC that makes it. That may be a device with no known address."""
    owner, key = _owner(state, packet), hashed(packet.source_mac, _TALLY)
    if owner < 0:
        owner = device_at(state, key)
    if owner < 0 and state.numbers[0].admitted < _ADMISSIONS:
        owner = _admit(state, key, 0, 0, True)
        if owner >= 0:
            state.devices[owner].mac = packet.source_mac
    return owner


@per_packet
def _bind(state: State, sender: int, packet: Fields) -> None:
    device, tick = state.devices[sender], state.numbers[0].tick
    if device.heard == tick or _is_anothers(state, sender, packet, False):
        return
    owner = _owner(state, packet)
    if packet.message == ADVERTISEMENT and owner not in (-1, sender) and device.mac != packet.source_mac:
        return  # announcing a second address does not make it one's own, or its real holder would look like the forger
    device.mac, device.heard, device.is_local = packet.source_mac, tick, True
    if owner < 0:
        entry = recall(state.addresses, hashed(packet.source_mac, _OWNER + packet.is_ipv6), tick, FOREVER)
        entry.value, entry.tick = sender, tick


@per_packet
def _owner(state: State, packet: Fields) -> int:
    """The device that sends from the packet's MAC, in its version of IP."""
    place = find(state.addresses, hashed(packet.source_mac, _OWNER + packet.is_ipv6), 0, FOREVER)
    owner = state.addresses[place].value if place >= 0 else -1
    return owner if owner >= 0 and state.devices[owner].mac == packet.source_mac and _is_held(state, owner) else -1


@per_packet
def _is_anothers(state: State, holder: int, packet: Fields, is_claim: bool) -> bool:
    """Whether the packet's source is held by another MAC. It may have been handed on, if that one has fallen silent.

    A spoofer has an address of its own, or tells a victim that did not ask.
    """
    device = state.devices[holder]
    if device.mac == packet.source_mac or not _is_held(state, holder):
        return False
    return is_claim or state.numbers[0].tick - device.heard < _HANDOVER or _owner(state, packet) >= 0


@per_packet
def _is_held(state: State, device: int) -> bool:
    return state.devices[device].heard > 0 and state.numbers[0].tick - state.devices[device].heard <= _HELD


@per_packet
def _is_local(state: State, device: int) -> bool:
    return device >= 0 and state.devices[device].is_local


@per_packet
def _admit(state: State, key: int, high: int, low: int, is_local: bool) -> int:
    numbers = state.numbers[0]
    place = numbers.devices
    if place < MAX_DEVICES:
        numbers.devices += 1
    else:
        place = numbers.hand
        for _ in range(_CANDIDATES):
            numbers.hand = (numbers.hand + 1) % MAX_DEVICES
            if state.devices[numbers.hand].tick < state.devices[place].tick:
                place = numbers.hand
        if state.devices[place].tick == numbers.tick:
            return -1
    device, entry = state.devices[place], recall(state.addresses, key, numbers.tick, FOREVER)
    device.high, device.low, device.key, device.is_local, device.mac, device.heard = high, low, key, is_local, 0, 0
    device.tick = -FOREVER  # so that nothing is left of its counts
    entry.value, entry.tick, numbers.admitted = place, numbers.tick, numbers.admitted + 1
    return place


@per_packet
def _is_home(state: State, high: int, low: int) -> bool:
    if not _has_home(state, high) or (high >> 54) & 0x3FF == 0x3FA:  # a link-local address is local anywhere
        return is_private(high, low)
    home = state.home
    for index in range(len(home)):
        if high & home[index, 2] == home[index, 0] and low & home[index, 3] == home[index, 1]:
            return True
    return False


@per_packet
def _has_home(state: State, high: int) -> bool:
    """Whether the user named the networks of this version of IP."""
    found = False
    for index in range(len(state.home)):
        found |= (state.home[index, 0] == 0) == (high == 0)
    return found
