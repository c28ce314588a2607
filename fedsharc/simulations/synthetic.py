"""Synthetic traffic for the demo and the tests. Scores on it say nothing about real networks."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fedsharc.core.records import Arrays
from fedsharc.data.layouts.layout import PACKET_LAYOUT, load_layout
from fedsharc.packets.records import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP
from fedsharc.packets.windows import summarise_windows

_ARP, _GRE = 0, 47


class _Kind(NamedTuple):
    protocol: int
    port: int
    flags: int
    length: int  # typical; it varies unless it is a bare header's
    time_to_live: int


class _Traffic(NamedTuple):
    kinds: dict[_Kind, float]  # what the attack adds to the background, with weights
    attack_share: float
    packets_per_second: float
    window: int  # as the publishers chose: 100 for floods, else 10
    rows: int


_BACKGROUND = {
    _Kind(TCP, 443, ACK, 66, 64): 4,
    _Kind(TCP, 443, PSH | ACK, 700, 110): 4,
    _Kind(TCP, 443, SYN, 74, 64): 0.3,
    _Kind(TCP, 80, PSH | ACK, 400, 64): 0.3,
    _Kind(TCP, 443, FIN | ACK, 66, 64): 0.3,
    _Kind(UDP, 53, 0, 110, 64): 0.7,
    _Kind(UDP, 5353, 0, 250, 255): 1,
    _Kind(_ARP, 0, 0, 60, 0): 0.2,
}
_SYN_FLOOD, _UDP_FLOOD = _Kind(TCP, 8080, SYN, 60, 64), _Kind(UDP, 8080, 0, 60, 64)
_PING = _Kind(ICMP, 0, 0, 60, 64)
_TRAFFIC = {
    "BenignTraffic": _Traffic({}, 0, 200, 10, 1800),
    "DDoS-SYN_Flood": _Traffic({_SYN_FLOOD: 1}, 0.98, 30_000, 100, 500),
    "DDoS-UDP_Flood": _Traffic({_UDP_FLOOD: 1}, 0.98, 30_000, 100, 500),
    "DDoS-ICMP_Flood": _Traffic({_PING: 1}, 0.98, 30_000, 100, 400),
    "DoS-SYN_Flood": _Traffic({_SYN_FLOOD: 1}, 0.94, 9_000, 100, 450),
    "DoS-UDP_Flood": _Traffic({_UDP_FLOOD: 1}, 0.94, 9_000, 100, 450),
    "Mirai-greip_flood": _Traffic({_Kind(_GRE, 0, 0, 578, 64): 1}, 0.95, 5_000, 100, 350),
    "Mirai-udpplain": _Traffic({_Kind(UDP, 8080, 0, 554, 64): 1}, 0.95, 5_000, 100, 350),
    "Recon-PortScan": _Traffic(
        {_Kind(TCP, 23, SYN, 60, 48): 1, _SYN_FLOOD: 2, _Kind(TCP, 8080, RST | ACK, 60, 64): 2}, 0.5, 500, 10, 600
    ),
    "Recon-PingSweep": _Traffic({_PING: 2, _Kind(_ARP, 0, 0, 60, 0): 1}, 0.4, 150, 10, 300),
    "MITM-ArpSpoofing": _Traffic({_Kind(_ARP, 0, 0, 60, 0): 1, _Kind(TCP, 443, ACK, 1400, 63): 2}, 0.45, 500, 10, 450),
    "DNS_Spoofing": _Traffic({_Kind(UDP, 53, 0, 130, 64): 1}, 0.4, 150, 10, 350),
    "SqlInjection": _Traffic(
        {_Kind(TCP, 80, PSH | ACK, 600, 64): 2, _Kind(TCP, 80, ACK, 66, 64): 1}, 0.4, 100, 10, 500
    ),
    "DictionaryBruteForce": _Traffic(
        {_Kind(TCP, 22, PSH | ACK, 150, 64): 2, _Kind(TCP, 22, ACK, 66, 64): 1}, 0.35, 80, 10, 300
    ),
}


def synthetic_traffic(scale: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """Labelled rows of the 39-column layout: 7,300 of them at scale 1.

    Every attack is mixed into the same background and varies in strength, so the classes overlap.
    """
    rng = np.random.default_rng(seed)
    label_column = load_layout(PACKET_LAYOUT).label_column[0]
    frames = [
        pd.DataFrame(
            summarise_windows(_packets(traffic, round(traffic.rows * scale), rng), traffic.window)
            | {label_column: label}
        )
        for label, traffic in _TRAFFIC.items()
    ]
    return pd.concat(frames, ignore_index=True)


def _packets(traffic: _Traffic, rows: int, rng: np.random.Generator) -> Arrays:
    count = rows * traffic.window
    strength = rng.beta(8 * traffic.attack_share + 1e-9, 8 * (1 - traffic.attack_share), rows)
    is_attack = rng.random(count) < strength.repeat(traffic.window)
    kinds = np.where(
        is_attack[:, None], _draw(traffic.kinds or _BACKGROUND, count, rng), _draw(_BACKGROUND, count, rng)
    )
    protocol, port, flags, length, time_to_live = kinds.T
    rate = (traffic.packets_per_second * rng.lognormal(0, 0.9, rows)).repeat(traffic.window)
    varied = np.clip(length * rng.lognormal(0, 0.4, count), 60, 1514).astype(int)
    return {
        "time": (1e9 * np.cumsum(rng.exponential(1 / rate))).astype(np.int64),
        "length": np.where(length > 74, varied, length),
        "is_arp": protocol == _ARP,
        "is_later_fragment": np.zeros(count, bool),
        "protocol": protocol,
        "time_to_live": time_to_live,
        "header_length": np.select([(protocol == TCP) & (length > 60), protocol == TCP, protocol == UDP], [32, 20, 8]),
        "tcp_flags": flags,
        "source_port": np.where(port > 0, rng.integers(32768, 61000, count), 0),
        "destination_port": port,
    }


def _draw(kinds: dict[_Kind, float], count: int, rng: np.random.Generator) -> np.ndarray:
    weights = np.array(list(kinds.values()))
    return rng.choice(np.array(list(kinds)), count, p=weights / weights.sum())
