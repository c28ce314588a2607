"""The parts from which an episode is made up: hosts, times and conversations."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from fedsharc.packets import records
from fedsharc.packets.records import ACK, FIN, IPV4_PREFIX, PACKET, PSH, SECOND, SYN, TCP, UDP

Option = TypeVar("Option")

LONGEST = 150  # seconds of an episode
_PRIVATE, _PRIVATE_6, _PUBLIC_6 = 0x0AF00000, -0x02FF_0000_0000_0000, 0x2A00_0000_0000_0000


@dataclass(frozen=True)
class Hosts:
    """One host, or one for each conversation."""

    high: int
    low: Any
    mac: Any
    time_to_live: int = 64

    def at(self, places: Any) -> "Hosts":
        return Hosts(self.high, self.low[places], self.mac[places], self.time_to_live)


@dataclass
class Scene:
    """Times are seconds from the episode's start."""

    rng: np.random.Generator
    device: Hosts  # the real one, whose rows are kept
    is_one_way: bool = False  # the replies will be left out, as some taps do
    forth: list[np.ndarray] = field(default_factory=list)  # from openers
    back: list[np.ndarray] = field(default_factory=list)

    def wide(self, low: float, high: float) -> float:
        """Log-uniform."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def count(self, low: int, high: int) -> int:
        return int(self.wide(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: Option) -> Option:
        return options[self.rng.integers(len(options))]

    def some(self, count: int, share: float) -> np.ndarray:
        return self.rng.random(count) < share

    def times(self, count: int, rate: float) -> np.ndarray:
        """At most `count`: steady, at random or in bursts."""
        count = max(min(count, int(rate * LONGEST)), 1)
        gaps = self.one_of(np.ones(count), self.rng.exponential(size=count), self.rng.gamma(0.2, 5, count))
        return (gaps.cumsum() - gaps[0]) / rate

    def client_ports(self, count: int) -> np.ndarray:
        lowest = self.one_of(1024, 32768, 32768, 49152)
        steps = self.one_of(np.arange(count) + self.rng.integers(2**15), self.rng.integers(2**16, size=count))
        return lowest + steps % (2**16 - lowest)

    def neighbours(self, count: int = 1) -> Hosts:
        """With consecutive addresses."""
        numbers = (self.rng.integers(2**10) << 8) + 1 + np.arange(count)
        high, first = (_PRIVATE_6, 0) if self.device.high else (0, IPV4_PREFIX | _PRIVATE)
        return Hosts(high, first + numbers, 0x0200_0000_0000 + numbers)

    def outsiders(self, count: int = 1) -> Hosts:
        numbers = self.rng.integers(11 << 24, 100 << 24, count)
        return Hosts(_PUBLIC_6 * bool(self.device.high), IPV4_PREFIX | numbers, np.zeros(count, int), 52)

    def others(self, count: int = 1) -> Hosts:
        return self.neighbours(count) if self.chance(0.5) else self.outsiders(count)

    def either_way(self, peers: Hosts) -> tuple[Hosts, Hosts]:
        """The opener and the target, one of which is the device."""
        return (self.device, peers) if self.chance(0.5) else (peers, self.device)


class Talk:
    """Conversations that go alike, each from its own start. A step takes one round trip, unless it says otherwise."""

    def __init__(
        self,
        scene: Scene,
        starts: np.ndarray,
        ends: tuple[Hosts, Hosts],
        protocol: int,
        port: Any = 0,
        own_port: Any = None,
    ) -> None:
        self._scene, self._ends, self._protocol, self._times = scene, ends, protocol, starts.astype(float)
        own_port = scene.client_ports(len(starts)) if own_port is None else own_port
        self._ports, self._delay = (own_port, port) if protocol in (TCP, UDP) else (0, 0), scene.wide(0.0002, 0.05)
        self.going = np.ones(len(starts), bool)  # the conversations that take the next steps

    def forth(self, flags: int = 0, length: Any = 60, **fields: Any) -> "Talk":
        self._scene.forth.append(self._step(0, flags, length, fields))
        return self

    def back(self, flags: int = 0, length: Any = 60, **fields: Any) -> "Talk":
        self._scene.back.append(self._step(1, flags, length, fields))
        return self

    def wait(self, seconds: Any) -> "Talk":
        self._times = self._times + seconds
        return self

    def only(self, going: np.ndarray) -> "Talk":
        self.going = going
        return self

    def refuse(self) -> "Talk":
        if self._protocol == TCP:
            return self.back(records.RST | ACK)
        return self.back(
            length=70, protocol=records.ICMP, source_port=0, destination_port=0, message=records.UNREACHABLE
        )

    def connect(self) -> "Talk":
        return self.forth(SYN, 74).back(SYN | ACK, 74).forth(ACK, 66)

    def exchange(self, turns: int, pause: float = 0.0) -> "Talk":
        asked, answered = self._scene.wide(70, 900), self._scene.wide(70, 1400)
        for _ in range(turns):
            self.forth(PSH | ACK, asked).back(PSH | ACK, answered).forth(ACK, 66).wait(pause)
        return self

    def close(self) -> "Talk":
        return (
            self.forth(FIN | ACK, 66).back(FIN | ACK, 66).forth(ACK, 66)
            if self._scene.chance(0.8)
            else self.forth(records.RST)
        )

    def _step(self, side: int, flags: int, length: Any, fields: dict[str, Any]) -> np.ndarray:
        source, destination = self._ends[side], self._ends[1 - side]
        packets = np.zeros(len(self._times), PACKET)
        usual = {
            "time": self._times * SECOND,
            "source_high": source.high,
            "source_low": source.low,
            "source_mac": source.mac,
            "time_to_live": source.time_to_live,
            "destination_high": destination.high,
            "destination_low": destination.low,
            "is_ipv6": bool(source.high),
            "source_port": self._ports[side],
            "destination_port": self._ports[1 - side],
            "protocol": self._protocol,
            "tcp_flags": flags * (self._protocol == TCP),
            "length": length,
            "copies": 1,
        }
        for name, value in (usual | fields).items():
            packets[name] = value
        self.wait(self._delay)
        return packets if self.going.all() else records.pick(packets, self.going)


def ask_names(scene: Scene, times: np.ndarray, domains: Any, names: Any, lengths: Any, are_rare: Any = False) -> None:
    """The device's DNS queries, and most of their answers."""
    talk = Talk(scene, times, (scene.device, scene.others()), UDP, records.DNS_PORT, scene.one_of(None, None, 40000))
    about = {"domain_hash": domains | 1, "name_hash": names, "subdomain_length": lengths, "is_rare_query": are_rare}
    talk.forth(length=76 + lengths, message=records.DNS_QUERY, **about)
    talk.only(scene.some(len(times), scene.one_of(1, 1, 0.9, 0.3))).back(length=lengths + scene.wide(90, 900))
