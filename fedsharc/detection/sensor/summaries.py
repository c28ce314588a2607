"""An incident in one sentence."""

from fedsharc.detection.sensor.culprits import FLOOD, GUESSING, SCAN, SPOOFING, SWEEP, TUNNEL
from fedsharc.detection.sensor.incident import NEW_NAME, NEW_PEER, NEW_RATE, NEW_SERVICE, Incident
from fedsharc.packets.devices.state import NAMES, PORTS, REPEATS
from fedsharc.packets.records import address_text

_SENTENCES = {
    FLOOD: "{who} flooded {whom} with {packets:,} packets ({service}){forged}.",
    SCAN: "{who} scanned {whom}, trying {ports:,.0f} ports within a minute ({service}).",
    SWEEP: "{who} swept {whom} ({service}).",
    GUESSING: "{who} connected to {whom} up to {repeats:,.0f} times a minute, as when guessing passwords ({service}).",
    SPOOFING: "{who} kept claiming, unasked, to be {claimed} ({service}).",
    TUNNEL: "{who} asked {whom} for up to {names:,.0f} different names a minute, under {domain}.",
    NEW_SERVICE: "{who} keeps trying {whom} on {service}, a service that is new for {witness}.",
    NEW_PEER: "{who} keeps contacting {whom} on {service}, a peer that is new for {witness}.",
    NEW_NAME: "{who} keeps asking {whom} for names under {domain}, which it never did before.",
    NEW_RATE: "{who} tried {whom} up to {repeats:,.0f} times a minute ({service}), far more often than usual.",
}
_OWN_CLASS = "{who} sent {whom} {packets:,} packets that look like {kind} ({service})."


def summary_of(incident: Incident) -> str:
    return _SENTENCES.get(incident.kind, _OWN_CLASS).format(
        who=_who(incident),
        whom=_whom(incident),
        service=_service(incident),
        kind=incident.kind,
        witness=incident.witness,
        packets=incident.packets,
        ports=incident.levels[PORTS],
        repeats=incident.levels[REPEATS],
        names=incident.levels[NAMES],
        domain=incident.domain or "no proper domain",
        claimed=" and ".join(address_text(*address) for address in sorted(incident.claimed)[:3]),
        forged=f", forging {incident.sources:,} source addresses" * bool(incident.is_crowd and incident.attacker),
    )


def _who(incident: Incident) -> str:
    if incident.attacker or incident.is_crowd:
        return incident.attacker or f"{incident.sources:,} sources"
    return f"The device {incident.mac}" if incident.mac else "Several hosts"


def _whom(incident: Incident) -> str:
    if not incident.target:
        network = incident.target_network
        return f"{incident.target_count:,} or more addresses" + f" in {network}" * bool(network)
    others = len(incident.targets) - 1
    return incident.target + f" and {others} other host{'s' * (others > 1)}" * bool(others)


def _service(incident: Incident) -> str:
    if not (ports := incident.ports):
        return incident.protocol
    listed = f"port {ports[0]}" if len(ports) == 1 else f"ports {ports[0]} to {ports[-1]}"
    return f"{incident.protocol} {'from ' * incident.is_from_service}{listed}"
