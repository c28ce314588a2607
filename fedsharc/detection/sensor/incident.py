"""An incident: one attacker's, or one crowd's, attack of one kind, as far as it has come."""

import hashlib
import ipaddress
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fedsharc.detection.detector import Detector
from fedsharc.detection.sensor.culprits import SPOOFING, SWEEP, Culprit
from fedsharc.packets import records
from fedsharc.packets.devices import state as kept
from fedsharc.packets.records import Address, address_text, is_private, mac_text

NEW_SERVICE, NEW_PEER, NEW_NAME, NEW_RATE = NOVELTIES = "New service", "New peer", "New name", "New rate"
_MAX_KEPT = 64  # targets or ports
_EVIDENCE_ROWS = 8
_PROTOCOLS = {
    records.TCP: "TCP",
    records.UDP: "UDP",
    records.ICMP: "ICMP",
    records.ICMP6: "IPv6-ICMP",
    records.GRE: "GRE",
}
_LEAD = 120 * records.SECOND  # the most by which an attack's start lies before its first suspect row


@dataclass(frozen=True)
class Verdict:
    """What a model made of a row."""

    detector: Detector
    label: int
    values: np.ndarray
    probabilities: np.ndarray
    rows: int = 1


@dataclass(frozen=True)
class Suspicion:
    culprit: Culprit
    row: np.void  # the device's
    verdict: Verdict | None  # None for what only the baseline found

    @property
    def attacker(self) -> str | None:
        """Forged sources and claims count against the device that sent them."""
        contacts = self.culprit.contacts
        if self.culprit.kind == SPOOFING or (self.culprit.is_crowd and contacts["side"][0] == kept.OUT):
            address = self.row["high"], self.row["low"]
        else:
            address = _ends(contacts, "owner" if self.culprit.is_crowd else "source")[0]
        is_known = any(address) and (self.mac or not self.culprit.is_crowd or contacts["side"][0] == kept.OUT)
        return address_text(*address) if is_known else None

    @property
    def mac(self) -> str | None:
        """The attacker's own. A crowd has one only if none of its packets has passed a router."""
        contacts = self.culprit.contacts if self.culprit.is_crowd else self.culprit.contacts[:1]
        is_own = contacts["is_on_link"].all() and not np.ptp(contacts["source_mac"])
        return mac_text(contacts["source_mac"][0]) if is_own else None

    @property
    def is_from_inside(self) -> bool:
        return bool(self.mac) or (not self.culprit.is_crowd and is_private(*_ends(self.culprit.contacts, "source")[0]))

    @property
    def targets(self) -> list[Address]:
        return _ends(self.culprit.contacts, "destination")


@dataclass
class Incident:
    name: str
    kind: str
    attacker: str | None
    mac: str | None
    via_mac: str | None  # that delivered a crowd's packets: a router, or else the forger
    device: int  # the key of the device whose rows are counted. The other end's would count each packet again.
    observer: str  # the address of the device whose row opened it
    since: int
    until: int = 0
    kind_seen: int = 0  # when a row last had this kind
    verdict: Verdict | None = None  # the surest
    is_crowd: bool = False
    rows: int = 0  # since the last line
    packets: int = 0
    sources: int = 0
    levels: np.ndarray = field(default_factory=lambda: np.zeros(kept.LEVELS))
    targets: Counter[Address] = field(default_factory=Counter)
    protocols: Counter[str] = field(default_factory=Counter)
    _ports: dict[str, list[int]] = field(default_factory=dict)  # by protocol, in order, with the ends of ranges
    has_port_ranges: bool = False
    is_from_service: bool = False
    claimed: set[Address] = field(default_factory=set)
    domain: str = ""
    evidence: list[np.ndarray] = field(default_factory=list)  # some of its rows since the last line

    @classmethod
    def of(cls, suspicion: Suspicion, is_anyones: bool = False) -> "Incident":
        contacts, row, kind = suspicion.culprit.contacts, suspicion.row, suspicion.culprit.kind
        since = int(max(contacts["since"].min(), contacts["first_time"].min() - _LEAD))
        attacker, mac = (None, None) if is_anyones else (suspicion.attacker, suspicion.mac)
        name = hashlib.sha256(repr((kind, attacker, mac, suspicion.targets[0], since)).encode()).hexdigest()[:12]
        via = mac_text(contacts["source_mac"][0]) if suspicion.culprit.is_crowd and not mac else None
        return cls(name, kind, attacker, mac, via, int(row["key"]), address_text(row["high"], row["low"]), since)

    def add(self, suspicion: Suspicion) -> None:
        contacts, verdict, row = suspicion.culprit.contacts, suspicion.verdict, suspicion.row
        last = int(contacts["last_time"].max())
        if row["key"] != self.device and contacts["first_time"].min() > self.until + 10 * records.SECOND:
            self.device = int(row["key"])
        self.until, self.is_crowd = max(self.until, last), self.is_crowd or suspicion.culprit.is_crowd
        if suspicion.culprit.kind == self.kind:
            self.kind_seen = last
            if verdict and (
                not self.verdict
                or verdict.probabilities[verdict.label] >= self.verdict.probabilities[self.verdict.label]
            ):
                self.verdict = verdict
        if len(self.evidence) < _EVIDENCE_ROWS:
            self.evidence.append(np.array([row]))
        self.rows += verdict.rows if verdict else 1
        self.levels = np.maximum(self.levels, contacts["levels"].max(axis=0))
        if row["key"] == self.device:
            self.packets += int(contacts["packets"].sum())
            known = self.sources + int(contacts["peers"].sum())
            self.sources = max(known, len(set(_ends(contacts, "source")))) if self.is_crowd else 1
        for target, packets in zip(suspicion.targets, contacts["packets"].tolist(), strict=True):
            if target in self.targets or len(self.targets) < _MAX_KEPT:
                self.targets[target] += int(packets)
        main = contacts[contacts["packets"].argmax()]
        protocol = _protocol_name(main)
        self.protocols[protocol] += int(main["packets"])
        if main["protocol"] in (records.TCP, records.UDP):
            own = contacts[(contacts["protocol"] == main["protocol"]) & (contacts["last_port"] > 0)]
            ports = sorted({*self._ports.get(protocol, ()), *own["port"].tolist(), *own["last_port"].tolist()} - {0})
            self.has_port_ranges |= len(ports) > _MAX_KEPT or bool((own["port"] != own["last_port"]).any())
            self._ports[protocol], self.is_from_service = (
                ports[:-1][:_MAX_KEPT] + ports[-1:],
                bool(main["is_from_service"]),
            )
        if self.kind == SPOOFING and len(self.claimed) < _MAX_KEPT:
            self.claimed.update(_ends(contacts, "source"))
        if main["domain_hash"]:
            self.domain = bytes(main["domain"]).rstrip(b"\0").decode("ascii", "backslashreplace")

    @property
    def is_novelty(self) -> bool:
        return self.kind in NOVELTIES

    @property
    def protocol(self) -> str:
        return self.protocols.most_common(1)[0][0]

    @property
    def ports(self) -> list[int]:
        return self._ports.get(self.protocol, [])

    @property
    def target_count(self) -> int:
        return max(len(self.targets), round(self.levels[kept.SPREAD]) if self.kind == SWEEP else 0)

    @property
    def target(self) -> str | None:
        """The one that got the most, unless there are too many for that to mean anything."""
        return (
            None
            if self.kind == SWEEP or len(self.targets) >= _MAX_KEPT
            else address_text(*self.targets.most_common(1)[0][0])
        )

    @property
    def target_network(self) -> str | None:
        """The smallest that holds all known targets, if that says anything."""
        addresses = [ipaddress.ip_address(address_text(*target)) for target in self.targets]
        free = max((int(addresses[0]) ^ int(address)).bit_length() for address in addresses)
        if len(addresses) == 1 or free > addresses[0].max_prefixlen // 2:
            return None
        return str(ipaddress.ip_network((addresses[0], addresses[0].max_prefixlen - max(free, 8)), strict=False))


def _ends(contacts: np.ndarray, end: str) -> list[Address]:
    return list(zip(contacts[f"{end}_high"].tolist(), contacts[f"{end}_low"].tolist(), strict=True))


def _protocol_name(contact: np.void) -> str:
    if contact["protocol"] == kept.NEIGHBOUR:
        return "NDP" if contact["is_ipv6"] else "ARP"
    return _PROTOCOLS.get(contact["protocol"], f"IP protocol {contact['protocol']}")
