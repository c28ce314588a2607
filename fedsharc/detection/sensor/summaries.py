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
    NEW_SERVICE: "{who} keeps trying {whom} on {service}, a service that is new for {observer}.",
    NEW_PEER: "{who} keeps contacting {whom} on {service}, a peer that is new for {observer}.",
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
        observer=incident.observer,
        packets=incident.packets,
        ports=incident.levels[PORTS],
        repeats=incident.levels[REPEATS],
        names=incident.levels[NAMES],
        domain=incident.domain or "no proper domain",
        claimed=" and ".join(address_text(*address) for address in sorted(incident.claimed)[:3]),
        forged=f", forging {incident.sources:,} source addresses"
        * bool(incident.is_crowd and (incident.attacker or incident.mac)),
    )


def _who(incident: Incident) -> str:
    if incident.attacker or incident.mac:
        return incident.attacker or f"The device {incident.mac}"
    return f"{incident.sources:,} sources" if incident.is_crowd else "Several hosts"


def _whom(incident: Incident) -> str:
    if not incident.target:
        network = incident.target_network
        return f"{incident.target_count:,} or more addresses" + f" in {network}" * bool(network)
    others = len(incident.targets) - 1
    return incident.target + f" and {others} other host{'s' * (others > 1)}" * bool(others)


def _service(incident: Incident) -> str:
    if not (ports := incident.ports):
        return incident.protocol
    is_range = incident.has_port_ranges or len(ports) > 3
    listed = f"{ports[0]} to {ports[-1]}" if is_range and len(ports) > 1 else ", ".join(map(str, ports))
    return f"{incident.protocol} {'from ' * incident.is_from_service}port{'s' * (len(ports) > 1)} {listed}"
