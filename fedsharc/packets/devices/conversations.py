"""What one packet adds to the counts of its devices. Whoever sends a conversation's first packet is its opener."""

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets import records
from fedsharc.packets.devices import state as kept
from fedsharc.packets.devices.contacts import describe, note_contact
from fedsharc.packets.devices.locality import admit_if_busy, ends_of, holds
from fedsharc.packets.devices.memory import (
    MINUTE,
    PERIOD,
    fading,
    find,
    is_fresh,
    raise_level,
    raise_variety,
    recall,
    variety,
)
from fedsharc.packets.devices.state import IN, NEIGHBOUR, OUT, State
from fedsharc.packets.records import ACK, FIN, RST, SYN, TCP, UDP, Fields, hashed

# FTP, SSH, Telnet, mail, LDAP, SMB, RTSP, databases, MQTT, remote desktops and WinRM.
LOGIN_PORTS = (
    21,
    22,
    23,
    110,
    139,
    143,
    389,
    445,
    554,
    993,
    995,
    1433,
    1521,
    1883,
    2222,
    2323,
    3306,
    3389,
    5432,
    5900,
    5985,
    6379,
    8883,
)
EPHEMERAL_PORTS = 32768  # from here up
_IDLE = 60 * MINUTE  # ends a conversation
_REPLY_WORTH = 100  # packets that one reply answers. A conversation's `amount` is how many more are answered for
_BARE_FRAME = 66  # bytes, with no payload

# A conversation's `value` holds its service's port, and above that these flags.
_KNOWN, _OPENED_BY_LOWER, _WAITING, _HEARD, _CLOSED, _FROM_SERVICE = (1 << bit for bit in range(16, 22))
_PAIR, _SPREAD, _NAME, _DOMAIN, _CLAIM, _CONFLICT, _CLAIMED, _GROUP = range(11, 19)


@per_packet
def observe(state: State, packet: Fields) -> None:
    tick, event = state.numbers[0].tick, state.event[0]
    source, destination = (
        hashed(packet.source_high, packet.source_low),
        hashed(packet.destination_high, packet.destination_low),
    )
    is_neighbourly = packet.message in (records.SOLICITATION, records.ADVERTISEMENT)
    protocol = NEIGHBOUR if is_neighbourly else np.int64(packet.protocol)
    own, other = hashed(source, packet.source_port), hashed(destination, packet.destination_port)
    kind = -1 if packet.message == records.UNREACHABLE else protocol  # an error is no reply to a ping
    flow = recall(state.recent, hashed(hashed(min(own, other), max(own, other)), kind), tick, _IDLE)
    is_syn, is_first = protocol == TCP and packet.tcp_flags & (SYN | ACK) == SYN, flow.value == 0
    is_question = is_syn or packet.message in (records.SOLICITATION, records.ECHO_REQUEST, records.DNS_QUERY)
    is_reply = not is_first and not is_question and (flow.value & _OPENED_BY_LOWER > 0) != (own < other)
    is_unasked = packet.message == records.ADVERTISEMENT and not (is_reply and flow.value & _WAITING > 0)
    # Hosts announce addresses to all, and repeat their own to anyone. Neither is a claim, unless another holds it.
    is_claim = is_unasked and not packet.is_to_group and not holds(state, source, packet.source_mac)

    event.owner_high = event.owner_low = 0
    sender, receiver, is_conflict = ends_of(state, packet, source, destination, is_claim)
    _count_packet(state, sender, OUT, packet, is_syn)
    _count_packet(state, receiver, IN, packet, is_syn)
    flow.tick = tick
    if packet.message == records.UNREACHABLE and _is_refusal(state, source, destination, receiver):
        _add(state, receiver, sender, kept.REFUSED, packet.copies)
        return
    if is_first and protocol == UDP and find(state.recent, hashed(other, _GROUP), tick, MINUTE // 4) >= 0:
        # It answers a broadcast, as when a phone looks for devices.
        flow.value, is_reply = _KNOWN | _OPENED_BY_LOWER * (other < own) | packet.source_port, True
    if is_reply and not is_unasked and not is_conflict:
        _hear_reply(state, flow, packet, receiver, sender)
        return

    is_attempt = is_first or is_question or is_unasked or is_conflict
    if is_attempt:
        is_from_service = not is_question and _looks_like_a_reply(packet)
        port = packet.source_port if is_from_service else packet.destination_port
        flow.value = flow.value & _HEARD * (not is_syn) | _KNOWN | port | _FROM_SERVICE * is_from_service
        flow.value |= _OPENED_BY_LOWER * (own < other) | _WAITING * (not is_unasked)
        if packet.is_to_group and protocol == UDP:
            is_fresh(state.recent, hashed(own, _GROUP), tick)
    describe(event, packet, protocol, flow.value & 0xFFFF, flow.value & _FROM_SERVICE > 0)
    flow.amount -= packet.copies
    if flow.amount < 0 and not packet.is_to_group:
        event.unheard, flow.amount = -flow.amount, 0
        _add(state, sender, receiver, kept.UNHEARD, event.unheard)
    flow.amount = max(flow.amount, 0)
    if is_claim or is_conflict:
        _weigh_claim(state, event, source, is_conflict)
    elif is_attempt:
        sender = _weigh_attempt(state, event, packet, source, destination, sender, receiver)
        _add(state, sender, receiver, kept.STRAYS, protocol == TCP and not is_syn and not packet.is_later_fragment)
    if packet.message == records.DNS_QUERY:
        _weigh_query(state, event, packet, source, sender)
    _note_closing(state, flow, packet, sender, receiver)
    note_contact(state, sender, OUT, hashed(source, destination))
    note_contact(state, receiver, IN, hashed(source, destination))


@per_packet
def _looks_like_a_reply(packet: Fields) -> bool:
    """A capture may begin amid a conversation, or hold one direction only."""
    source, destination = packet.source_port, packet.destination_port
    is_probe = packet.length <= _BARE_FRAME + 20 * packet.is_ipv6 and packet.tcp_flags & (SYN | RST) == 0
    return not is_probe and (0 < source < 1024 <= destination or 0 < source < EPHEMERAL_PORTS <= destination)


@per_packet
def _is_refusal(state: State, source: int, destination: int, receiver: int) -> bool:
    """Whether an ICMP error answers something. There cannot be many more of those than packets."""
    if receiver >= 0:
        counts = state.devices[receiver].counts
        if counts[OUT, kept.REFUSED] > counts[OUT, kept.PACKETS] + _REPLY_WORTH:
            return False
    return find(state.recent, _key(destination, source, _PAIR), state.numbers[0].tick, MINUTE) >= 0


@per_packet
def _hear_reply(state: State, flow: Fields, packet: Fields, opener: int, target: int) -> None:
    is_refusal = packet.tcp_flags & RST > 0
    if flow.value & _WAITING:
        _add(state, opener, target, kept.REFUSED if is_refusal else kept.ANSWERED, packet.copies)
    flow.value = flow.value & ~_WAITING | _HEARD * (not is_refusal)
    if not is_refusal:
        flow.amount = min(flow.amount + _REPLY_WORTH * packet.copies, _REPLY_WORTH * (packet.copies + 20))
    flow.level = 2 * (flow.value & _HEARD > 0)
    _note_closing(state, flow, packet, opener, target)


@per_packet
def _note_closing(state: State, flow: Fields, packet: Fields, opener: int, target: int) -> None:
    if packet.tcp_flags & (FIN | RST) and flow.value & (_HEARD | _CLOSED) == _HEARD:
        flow.value |= _CLOSED
        _add(state, opener, target, kept.CLOSED, 1)


@per_packet
def _weigh_attempt(
    state: State, event: Fields, packet: Fields, source: int, destination: int, sender: int, receiver: int
) -> int:
    """Returns the sender: an outsider that opens to many local addresses is followed as a device."""
    recent, tick, time = state.recent, state.numbers[0].tick, packet.time
    attempts = max(packet.copies, 1)
    service = hashed(event.protocol, event.port)
    repeats = raise_level(recent, _key(source, destination, service), tick, time, attempts)
    # A service counts once among the ports and targets, for as long as it keeps being tried.
    unseen, repeats.amount = 1 - repeats.amount, 1
    event.attempts, event.since, event.levels[kept.REPEATS] = attempts, repeats.value, repeats.level
    if event.protocol == TCP and event.port in LOGIN_PORTS and not event.is_from_service:
        event.levels[kept.LOGINS] = repeats.level
    pair = raise_variety(recent, _key(source, destination, _PAIR), tick, time, unseen)
    is_new_peer = pair.level == unseen
    event.levels[kept.PORTS] = variety(pair)
    if event.levels[kept.PORTS] > repeats.level:
        event.since = pair.value
    if is_new_peer and sender < 0 and not event.is_from_service:
        sender = admit_if_busy(state, source, packet.source_high, packet.source_low, False)
        _open_row(state, sender)
    if unseen > 0 and sender >= 0:
        spread = raise_variety(recent, _key(source, service, _SPREAD), tick, time, unseen)
        event.levels[kept.SPREAD] = variety(spread)
        if event.levels[kept.SPREAD] > max(event.levels[kept.PORTS], repeats.level):
            event.since = spread.value
    _add(state, sender, receiver, kept.ATTEMPTS, attempts)
    if is_new_peer:
        event.peers = 1
        _add(state, sender, receiver, kept.PEERS, 1)
        if sender >= 0:
            device, subnet = state.devices[sender], packet.destination_low >> 10 ^ packet.destination_high
            device.counts[OUT, kept.ADJACENT_PEERS] += device.last_peer == subnet
            device.last_peer = subnet
    return sender


@per_packet
def _weigh_query(state: State, event: Fields, packet: Fields, source: int, sender: int) -> None:
    if sender < 0:
        return
    tick, counts = state.numbers[0].tick, state.devices[sender].counts
    counts[OUT, kept.QUERIES] += 1
    counts[OUT, kept.SUBDOMAIN_BYTES] += packet.subdomain_length
    counts[OUT, kept.RARE_QUERIES] += packet.is_rare_query
    is_new = is_fresh(state.recent, _key(source, packet.name_hash, _NAME), tick)
    domain = raise_level(state.recent, _key(source, packet.domain_hash, _DOMAIN), tick, packet.time, is_new)
    domain.amount += is_new * packet.subdomain_length
    event.since = domain.value
    if is_new:
        event.levels[kept.NAMES], event.levels[kept.NAME_BYTES] = domain.level, domain.amount


@per_packet
def _weigh_claim(state: State, event: Fields, claimed: int, is_conflict: bool) -> None:
    recent, tick, time = state.recent, state.numbers[0].tick, event.last_time
    claims = raise_level(recent, _key(event.source_mac, claimed, _CLAIM), tick, time, int(event.packets))
    event.levels[kept.CLAIMS], event.since, event.attempts = claims.level, claims.value, event.packets
    addresses = raise_level(recent, _key(event.source_mac, event.is_ipv6, _CLAIMED), tick, time, 1 - claims.amount)
    event.levels[kept.CLAIMED], claims.amount = addresses.level, 1
    if is_conflict:
        event.levels[kept.CONFLICTS] = raise_level(recent, hashed(event.source_mac, _CONFLICT), tick, time, 1).level


@per_packet
def _key(first: int, second: int, kind: int) -> int:
    return hashed(hashed(first, kind), second)


@per_packet
def _add(state: State, opener: int, target: int, count: int, amount: int) -> None:
    if opener >= 0:
        state.devices[opener].counts[OUT, count] += amount
    if target >= 0:
        state.devices[target].counts[IN, count] += amount


@per_packet
def _count_packet(state: State, place: int, side: int, packet: Fields, is_syn: bool) -> None:
    if place >= 0:
        _open_row(state, place)
        counts, copies = state.devices[place].counts, packet.copies
        counts[side, kept.PACKETS] += copies
        counts[side, kept.BYTES] += copies * packet.length
        counts[side, kept.SYNS] += copies * is_syn
        counts[side, kept.ICMPS] += copies * (packet.protocol in (records.ICMP, records.ICMP6))
        counts[side, kept.FRAGMENTS] += copies * packet.is_later_fragment


@per_packet
def _open_row(state: State, place: int) -> None:
    numbers = state.numbers[0]
    if place < 0 or state.devices[place].tick == numbers.tick:
        return
    device = state.devices[place]
    share = fading(numbers.tick - device.tick)
    for side in (OUT, IN):
        device.contacts[side] = 0
        for count in range(kept.COUNTS):
            earlier = (device.earlier[side, count] + device.counts[side, count]) * share
            device.earlier[side, count], device.counts[side, count] = earlier * (earlier > 1e-3), 0
    for level in range(kept.LEVELS):
        device.levels[level] = 0
    device.tick, device.time, device.position = numbers.tick, numbers.period * PERIOD, numbers.position
    state.active[numbers.active] = place
    numbers.active += 1
