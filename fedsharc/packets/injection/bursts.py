"""Injected traffic that is busy but ordinary. Without it, a model would call all that is busy an attack."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedsharc.packets import records
from fedsharc.packets.devices.conversations import LOGIN_PORTS
from fedsharc.packets.injection.scene import Scene, Talk, ask_names
from fedsharc.packets.records import ACK, ADVERTISEMENT, ICMP, SOLICITATION, SYN, TCP, UDP


def transfer(scene: Scene) -> None:
    """A download or an upload, over TCP or QUIC. The capture may have missed its start."""
    streams, rate = scene.count(1, 8), scene.wide(50, 1500 if scene.is_one_way else 100_000)
    ends, protocol = scene.either_way(scene.others()), scene.one_of(TCP, TCP, UDP)
    port, own = scene.one_of(443, 80, 22, 445, 554, scene.count(1024, 30_000)), scene.client_ports(streams)
    if protocol == TCP and scene.chance(0.7):
        Talk(scene, np.zeros(streams), ends, TCP, port, own).connect()
    times = 0.2 + scene.times(scene.count(50, 600), 20)
    talk, data = Talk(scene, times, ends, protocol, port, np.resize(own, len(times))), int(rate / 20) + 1
    is_upload = protocol == TCP and scene.chance(0.5)
    heavy, light = (talk.forth, talk.back) if is_upload else (talk.back, talk.forth)
    light(ACK, 66, copies=int(data / scene.wide(1, 12)) + 1 if protocol == TCP else min(data // 4 + 1, 25))
    heavy(ACK, scene.one_of(1514, scene.wide(100, 1514)), copies=data)


def stream(scene: Scene) -> None:
    """Sound or video over UDP, with little or nothing coming back."""
    times, has_feedback = scene.times(scene.count(100, 1000), 25), scene.chance(0.6)
    talk = Talk(scene, times, scene.either_way(scene.others()), UDP, scene.count(1024, 65_000), 40000)
    talk.forth(length=scene.wide(100, 1500), copies=scene.count(1, 50), is_to_group=scene.chance(0.1))
    if scene.chance(0.15):
        talk.forth(length=1000, copies=scene.count(1, 6), is_later_fragment=True, source_port=0, destination_port=0)
    talk.only(scene.some(len(times), 0.2 * has_feedback)).back(length=100)


def browsing(scene: Scene) -> None:
    """Many servers at once, most of which answer, and their names."""
    times, rng = scene.times(scene.count(10, 400), scene.wide(0.5, 30)), scene.rng
    count = len(times)
    servers = rng.integers(max(count // scene.count(1, 5), 1), size=count)
    domains = servers // scene.count(1, 12)
    ask_names(scene, times, domains << 1, servers + 1, rng.integers(0, scene.count(8, 45), count))
    talk = Talk(
        scene, times + 0.05, (scene.device, scene.outsiders(count).at(servers)), scene.one_of(TCP, TCP, UDP), 443
    )
    talk.forth(SYN, 74).only(scene.some(count, rng.uniform(0.8, 1.2))).back(SYN | ACK, 74).exchange(
        scene.count(1, 5), 0.05
    )
    talk.back(ACK, 1400, copies=scene.count(1, 100)).wait(scene.wide(0.1, 60)).close()


def polling(scene: Scene) -> None:
    """One service again and again. It may be down."""
    protocol, is_login = scene.one_of(TCP, TCP, UDP, ICMP), scene.chance(0.25)
    port = scene.one_of(*LOGIN_PORTS) if is_login else scene.one_of(80, 443, scene.count(1024, 60_000))
    is_up = scene.chance(0.7)
    fastest = (0.08 if is_up else 0.5) if is_login and protocol == TCP else 2.2 if protocol == TCP else 10
    times = scene.times(scene.count(5, 600), scene.wide(fastest / 10, fastest))
    talk = Talk(scene, times, scene.either_way(scene.others()), protocol, port)
    if protocol == TCP and is_up:
        talk.connect().exchange(scene.count(1, 6)).close()
        return
    talk.forth(SYN, scene.wide(60, 300), message=records.ECHO_REQUEST * (protocol == ICMP))
    if is_up:
        talk.back(length=scene.wide(60, 600))
    elif scene.chance(0.5):
        talk.refuse()


def page(scene: Scene) -> None:
    """A burst of connections to one server, as for a web page or an app's start."""
    times = scene.times(scene.count(6, 50), scene.wide(3, 200))
    Talk(scene, times, scene.either_way(scene.others()), TCP, scene.one_of(80, 443, 8080)).connect().exchange(2).close()


def serving(scene: Scene) -> None:
    """The device is a server, a resolver or a gateway, with many clients."""
    clients, protocol = scene.count(3, 1000), scene.one_of(TCP, UDP)
    port = scene.one_of(53, 80, 123, 443, 1883, 8883, 22)
    each = scene.wide(0.005, 0.05 if port in LOGIN_PORTS else 1)
    times = scene.times(scene.count(50, 1500), min(clients * each, 100 if protocol == UDP else 20))
    ends = scene.others(clients).at(scene.rng.integers(clients, size=len(times))), scene.device
    talk = Talk(scene, times, ends, protocol, port)
    if protocol == TCP:
        talk.connect().exchange(scene.count(1, 4)).close()
    else:
        talk.forth(length=80).back(length=scene.wide(80, 500))


def tending(scene: Scene) -> None:
    """The device is a hub or a router that keeps asking after its neighbours. Most are there."""
    hosts, asked = scene.count(3, 300), scene.one_of(SOLICITATION, SOLICITATION, records.ECHO_REQUEST, records.PLAIN)
    times = scene.times(hosts * scene.count(1, 5), hosts / scene.wide(2, 60))
    turn = np.arange(len(times)) % hosts
    is_there = scene.rng.permutation(hosts) >= scene.rng.integers(min(hosts, 6 + hosts // 8))
    talk = Talk(
        scene, times, (scene.device, scene.neighbours(hosts).at(turn)), TCP if asked == records.PLAIN else ICMP, 80
    )
    talk.forth(SYN, message=asked).only(is_there[turn]).back(SYN | ACK, message=ADVERTISEMENT * (asked == SOLICITATION))
    if hosts > 12:
        scene.forth.append(scene.back.pop())  # without its answers, nobody could tell it from a sweep


def lookups(scene: Scene) -> None:
    """Many DNS queries: of different domains, of one name again and again, or of short names under one domain."""
    times, rng = scene.times(scene.count(10, 1000), scene.wide(0.5, 40)), scene.rng
    count, kind = len(times), scene.one_of("domains", "repeats", "short")
    names = rng.integers({"domains": 2**40, "repeats": 4, "short": scene.count(5, 35)}[kind], size=count) + 1
    lengths = rng.integers(0, scene.count(5, 70 if kind == "repeats" else 30), count)
    ask_names(
        scene,
        times,
        names << 1 if kind == "domains" else 1,
        names,
        lengths,
        scene.some(count, 0.3 * (kind == "repeats")),
    )


def announcing(scene: Scene) -> None:
    """The device announces its own address, or has just been handed one that another had."""
    own, other = scene.device, scene.neighbours(2)
    Talk(scene, np.array([-1.0]), (own, other.at([0])), 0).forth(message=SOLICITATION)
    if scene.chance(0.3):
        Talk(scene, np.array([-1.0]), (other.at([1]), other.at([0])), 0).forth(message=SOLICITATION)
        times, own = scene.times(scene.count(1, 3), 1), replace(other.at([1]), mac=own.mac)
    else:
        times = (
            scene.times(scene.count(3, 14), scene.wide(0.1, 5))
            if scene.chance(0.6)
            else scene.times(50, scene.wide(0.05, 0.22))
        )
    Talk(scene, times, (own, other.at([0])), 0).forth(message=ADVERTISEMENT, is_to_group=scene.chance(0.6))


def few_ports(scene: Scene) -> None:
    """A call or a file transfer that uses a handful of ports on one host, or many that all answer."""
    are_all_open = scene.chance(0.5) and not scene.is_one_way
    times = scene.times(scene.count(8, 300) if are_all_open else scene.count(4, 10), scene.wide(0.3, 30))
    talk = Talk(
        scene,
        times,
        scene.either_way(scene.others()),
        scene.one_of(TCP, UDP),
        scene.rng.integers(1024, 30_000, len(times)),
    )
    talk.forth(SYN, 74).only(scene.some(len(times), max(scene.rng.random(), are_all_open))).back(SYN | ACK).exchange(3)


BURSTS: tuple[Callable[[Scene], None], ...] = (
    *(transfer, transfer, stream, browsing, browsing, polling, polling),
    *(page, serving, tending, lookups, announcing, few_ports),
)
