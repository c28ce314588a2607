"""The injected attacks. Each draws its rate, size, direction and replies from wide ranges, and copies no real tool."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedsharc.packets import records
from fedsharc.packets.devices.conversations import LOGIN_PORTS
from fedsharc.packets.injection.scene import Scene, Talk, ask_names
from fedsharc.packets.records import ACK, ADVERTISEMENT, FIN, ICMP, PSH, RST, SOLICITATION, SYN, TCP, UDP

_MAX_RECORDS = 12_000


@dataclass(frozen=True)
class Evidence:
    """A row is labelled once enough of the attack's steps have been taken for anyone to tell."""

    times: np.ndarray
    in_minute: int
    in_period: int = 1


def flood(scene: Scene) -> Evidence:
    rate, rng = scene.wide(100, 200_000), scene.rng
    times = scene.times(int(np.clip(rate * scene.wide(1, 20), 400, _MAX_RECORDS)), rate)
    count, sources = len(times), scene.one_of(1, 1, scene.count(2, 500), len(times))
    ends = (
        scene.either_way(scene.others())
        if sources == 1
        else (scene.outsiders(sources).at(rng.integers(sources, size=count)), scene.device)
    )
    if sources == count and scene.chance(0.3):  # the device forges its source
        ends = replace(ends[0], mac=scene.device.mac, time_to_live=64), scene.outsiders()
    service, size = scene.one_of(80, 443, 53, scene.count(1, 30_000)), scene.wide(60, 1500)
    port = rng.integers(1, 2**16, count) if sources > 1 and scene.chance(0.3) else service
    kind = scene.one_of("syn", "syn", "stray", "udp", "ping", "reflection", "fragments")
    replied = scene.some(count, scene.one_of(0, 0, 1, rng.random()))
    if kind == "syn":
        talk = (
            Talk(scene, times, ends, TCP, port, scene.one_of(None, None, 2000))
            .forth(SYN, scene.one_of(60, 74, size))
            .only(replied)
        )
        talk.back(scene.one_of(SYN | ACK, RST | ACK))
    elif kind == "stray":
        Talk(scene, times, ends, TCP, port).forth(scene.one_of(ACK, PSH | ACK, RST, FIN), scene.one_of(60, size)).only(
            replied
        ).refuse()
    elif kind == "ping":
        Talk(scene, times, ends, ICMP).forth(length=size, message=records.ECHO_REQUEST).only(replied).back(length=size)
    elif kind == "reflection":
        talk = Talk(
            scene,
            times,
            ends,
            scene.one_of(UDP, UDP, TCP),
            scene.one_of(scene.client_ports(count), 50000),
            scene.count(7, 12_000),
        )
        talk.forth(SYN | ACK, size).only(replied & scene.some(count, 0.2)).refuse()
    else:
        talk = Talk(scene, times, ends, UDP, port).forth(length=size)
        for _ in range(scene.count(1, 3) * (kind == "fragments")):
            talk.forth(length=size, is_later_fragment=True, source_port=0, destination_port=0)
        talk.only(replied & scene.some(count, 0.05)).refuse()
    return Evidence(times, 150, 150)


def one_flow_flood(scene: Scene) -> Evidence:
    """Between two fixed ports, or of ICMP errors. Slower, it could be a video stream."""
    protocol, copies = scene.one_of(UDP, UDP, TCP, ICMP), scene.count(60, 5000)
    times, ends = np.arange(scene.count(50, 1000)) / 50, scene.either_way(scene.others())
    copies = copies if protocol != ICMP else scene.count(5, 5000)
    talk = Talk(scene, times, ends, protocol, scene.one_of(80, 443, scene.count(1, 60_000)), 50000)
    about = {"copies": copies, "message": records.UNREACHABLE * (protocol == ICMP)}
    talk.forth(scene.one_of(ACK, PSH | ACK, RST), scene.one_of(60, 1400, scene.wide(60, 1500)), **about)
    talk.only(scene.some(len(times), scene.one_of(0, 0.02)))
    talk.refuse() if protocol != ICMP and scene.chance(0.7) else talk.back(ACK)
    return Evidence(times, 50, 50)


def connection_flood(scene: Scene) -> Evidence:
    """Whole connections, which are used, dropped or held open."""
    rate, sources = scene.wide(40, 5000), scene.one_of(1, 1, scene.count(2, 100))
    times = scene.times(int(np.clip(rate * scene.wide(1, 15), 150, _MAX_RECORDS // 6)), rate)
    peers = scene.others(sources).at(scene.rng.integers(sources, size=len(times)))
    ends = scene.either_way(peers) if sources == 1 else (peers, scene.device)
    talk = (
        Talk(scene, times, ends, TCP, scene.one_of(80, 443, 1883, scene.count(1, 30_000)))
        .connect()
        .exchange(scene.count(1, 3) - 1)
    )
    if scene.chance(0.5):
        talk.close()
    return Evidence(times, 70, 70)


def neighbour_flood(scene: Scene) -> Evidence:
    rate = scene.wide(8, 5000)
    times = scene.times(int(np.clip(rate * scene.wide(2, 60), 400, _MAX_RECORDS)), rate)
    talk = Talk(scene, times, scene.either_way(scene.neighbours()), 0).forth(message=SOLICITATION)
    talk.only(scene.some(len(times), scene.one_of(0, 1, scene.rng.random()))).back(message=ADVERTISEMENT)
    return Evidence(times, 200, 10)


def scan(scene: Scene) -> Evidence:
    """Many ports of one host, or of a few."""
    ports, rng = scene.count(20, 5000), scene.rng
    targets = scene.one_of(1, 1, scene.count(2, 8))
    times = scene.times(min(ports * targets, _MAX_RECORDS // 2), scene.wide(0.5, 10_000) * targets)
    turn, peers = np.arange(len(times)), scene.others(targets)
    ends = scene.either_way(peers) if targets == 1 else (scene.device, peers.at(turn % targets))
    order = 1 + scene.one_of(np.arange(ports), rng.permutation(ports), rng.choice(30_000, ports, replace=False))
    talk = Talk(scene, times, ends, scene.one_of(TCP, TCP, TCP, UDP), order[turn // targets], scene.one_of(None, 45000))
    _probe(scene, talk, len(times), scene.one_of(0, 1, 1, rng.random()), scene.wide(0.001, 0.1))
    return Evidence(times[::targets], 14)


def sweep(scene: Scene) -> Evidence:
    """One port, or a few, of many hosts: next door, or anywhere."""
    hosts, rng = scene.count(25, 4000), scene.rng
    times = scene.times(hosts, scene.wide(0.6, 5000))
    count, kind = len(times), scene.one_of("neighbours", "ping", "port", "port")
    is_near = kind == "neighbours" or scene.chance(0.6)
    targets = scene.neighbours(hosts) if is_near else scene.outsiders(hosts)
    ends = scene.device, targets.at(scene.one_of(np.arange(hosts), rng.permutation(hosts))[:count])
    if kind == "port":
        for _ in range(scene.one_of(1, 1, 2, 3)):
            port = scene.one_of(23, 80, 443, scene.count(1, 30_000))
            talk = Talk(scene, times, ends, scene.one_of(TCP, TCP, UDP), port, scene.one_of(None, 45000))
            _probe(scene, talk, count, scene.one_of(0, scene.wide(0.01, 0.9)), scene.wide(0.002, 0.2))
    else:
        asked, answer = (SOLICITATION, ADVERTISEMENT) if kind == "neighbours" else (records.ECHO_REQUEST, records.PLAIN)
        talk, is_up = (
            Talk(scene, times, ends, ICMP * (kind == "ping")),
            scene.some(count, scene.one_of(0, scene.wide(0.01, 0.5))),
        )
        talk.forth(message=asked).only(is_up).back(message=answer)
        for _ in range(scene.count(1, 3) - 1):
            talk.only(~is_up).wait(scene.wide(0.1, 2)).forth(message=asked)
    return Evidence(times, 20 if is_near else 30)


def _probe(scene: Scene, talk: Talk, count: int, refused_share: float, open_share: float) -> None:
    flags, size = scene.one_of(SYN, SYN, SYN, ACK, FIN, 0), scene.one_of(58, 60, 74, scene.wide(42, 200))
    is_open = scene.some(count, open_share * (flags == SYN))
    is_refused = ~is_open & scene.some(count, refused_share)
    talk.forth(flags, size).only(is_refused).refuse().only(is_open).back(SYN | ACK).forth(RST)
    if scene.chance(0.4):
        talk.only(~is_open & ~is_refused).wait(scene.wide(0.1, 2)).forth(flags, size)


def guessing(scene: Scene) -> Evidence:
    """Connection after connection to one service. On a port that is not known for logins, it must be quicker."""
    is_login = scene.chance(0.8)
    port, rate = (
        (scene.one_of(*LOGIN_PORTS), scene.wide(0.3, 40)) if is_login else (scene.count(80, 30_000), scene.wide(4, 30))
    )
    times = scene.times(scene.count(20, 500) if is_login else scene.count(300, 900), rate)
    talk = Talk(scene, times, scene.either_way(scene.others()), TCP, port).connect()
    talk.exchange(scene.count(1, 8 if is_login else 3), scene.wide(0.001, 2)).close()
    return Evidence(times, 10 if is_login else 200)


def spoofing(scene: Scene) -> Evidence:
    """The device tells a neighbour, or all, that it has another's address; and perhaps the reverse."""
    times, pair = scene.times(scene.count(15, 2000), scene.wide(0.15, 50)), scene.neighbours(2)
    forger = scene.device.mac
    is_holder_seen, start = scene.chance(0.6), np.array([-1.0])
    Talk(scene, start, (scene.device, pair.at([0])), 0).forth(message=SOLICITATION)
    if is_holder_seen:
        Talk(scene, start, (pair.at([0]), pair.at([1])), 0).forth(message=SOLICITATION).back(message=ADVERTISEMENT)
        scene.forth.append(scene.back.pop())
    message, is_to_all = (
        SOLICITATION if is_holder_seen and scene.chance(0.2) else ADVERTISEMENT,
        is_holder_seen and scene.chance(0.3),
    )
    ways = scene.one_of(1, 2)
    for claimed in range(ways):
        ends = replace(pair.at([claimed]), mac=forger), pair.at([1 - claimed])
        Talk(scene, times, ends, 0).forth(length=scene.one_of(42, 60, 86), message=message, is_to_group=is_to_all)
    return Evidence(times, 4 if is_holder_seen else 6 if ways == 2 else 20)


def tunnel(scene: Scene) -> Evidence:
    """Ever new names under one domain."""
    times, rng = scene.times(scene.count(30, 3000), scene.wide(0.3, 300)), scene.rng
    count, longest = len(times), scene.wide(16, 230)
    lengths = rng.uniform(longest * scene.one_of(1, 0.8, 0.3), longest, count).astype(int)
    are_rare = scene.some(count, scene.one_of(0, 0.7, 1, 1))
    ask_names(scene, times, rng.integers(2**62), rng.integers(2**62, size=count), lengths, are_rare)
    # Short names of the usual types are what content networks have too.
    return Evidence(times, 8 if are_rare.any() else int(np.clip(1500 / lengths.mean(), 8, 60)))


# Label -> its forms, of which each episode takes one.
ATTACKS: dict[str, tuple[Callable[[Scene], Evidence], ...]] = {
    "Flood": (flood, one_flow_flood, flood, connection_flood, flood, neighbour_flood, flood, one_flow_flood),
    "Scan": (scan,),
    "Sweep": (sweep,),
    "Guessing": (guessing,),
    "Spoofing": (spoofing,),
    "Tunnel": (tunnel,),
}
