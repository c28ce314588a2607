"""The other sites whose keys a real site trusts for secure aggregation."""

import logging
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.records import Record
from fedsharc.core.toml_files import read_record
from fedsharc.privacy import keys

PEERS = "peers.toml"
Fingerprints = Mapping[str, str]  # by the site's name
_log = logging.getLogger(__name__)


class _Pins(Record):
    peers: dict[str, str]


def read_pins(folder: Path) -> dict[str, str] | None:
    return read_record(_Pins, folder / PEERS).peers if (folder / PEERS).exists() else None


def _write_pins(folder: Path, pins: Fingerprints) -> None:
    write_atomically(folder / PEERS, tomli_w.dumps({"peers": dict(pins)}).encode(), mode=0o644)


def unpinned(pins: Fingerprints, peers: Fingerprints) -> dict[str, str]:
    return {name: own for name, own in peers.items() if keys.digits(pins.get(name, "")) != keys.digits(own)}


def waiting_peers(folder: Path, enrolled: Fingerprints) -> dict[str, str]:
    """Those that would stop a masked run."""
    return {} if (pins := read_pins(folder)) is None else unpinned(pins, enrolled)


def describe_waiting(waiting: Fingerprints) -> str:
    return (
        f"Not accepted here: {', '.join(waiting)}. A masked run with them will stop. Ask each for its fingerprint, "
        "and give that to `fedsharc site peers --accept`."
    )


def accept_peer(folder: Path, enrolled: Fingerprints, fingerprint: str) -> str:
    """Returns its name."""
    if not (names := [name for name, own in enrolled.items() if keys.digits(own) == keys.digits(fingerprint)]):
        raise InputError(
            f"--accept {fingerprint}: no other enrolled site has that fingerprint. Check it with that site, where "
            "`fedsharc site check` shows it. If it is right, the coordinator has not enrolled it, or has another key."
        )
    _write_pins(folder, (read_pins(folder) or {}) | {names[0]: enrolled[names[0]]})
    return names[0]


def check_peers(folder: Path, own_name: str, peers: Mapping[str, keys.PublicKey]) -> None:
    """Without the file, the first peers that it is shown are pinned. After that, only the site's people add any."""
    others = {name: keys.fingerprint(key) for name, key in peers.items() if name != own_name}
    if (pins := read_pins(folder)) is None:
        _write_pins(folder, pins := others)
        _log.warning("Pinned %d peers in %s. Check their fingerprints with them.", len(pins), folder / PEERS)
    for name, fingerprint in unpinned(pins, others).items():
        raise RunError(
            f"it has not pinned {name} as {fingerprint}. If that is right, accept it there with "
            f"`fedsharc site peers`; or go on with --without {name}"
        )
