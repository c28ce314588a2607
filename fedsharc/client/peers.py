"""The fingerprints of the sites that a real site masks with. A peer that the coordinator made up would unmask it."""

import logging
from pathlib import Path

import tomli_w

from fedsharc.client.secure_aggregation import Peers
from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import RunError
from fedsharc.core.records import Record
from fedsharc.core.toml_files import read_record
from fedsharc.privacy import keys

PEERS = "peers.toml"
_log = logging.getLogger(__name__)


class Pins(Record):
    peers: dict[str, str]  # name -> fingerprint


def read_pins(folder: Path) -> dict[str, str] | None:
    return read_record(Pins, folder / PEERS).peers if (folder / PEERS).exists() else None


def check_peers(folder: Path, own_name: str, peers: Peers) -> None:
    """Without the file, the first peers that it is shown are pinned. After that, only the site's people add any."""
    others = {name: key for name, key in peers.items() if name != own_name}
    if (pins := read_pins(folder)) is None:
        pins = {name: keys.fingerprint(key) for name, key in others.items()}
        write_atomically(folder / PEERS, tomli_w.dumps({"peers": pins}).encode(), mode=0o644)
        _log.warning("Pinned %d peers in %s. Check their fingerprints with them.", len(pins), folder / PEERS)
    for name, key in others.items():
        if not keys.same_fingerprint(pins.get(name, ""), key):
            raise RunError(
                f"it has not pinned {name} as {keys.fingerprint(key)}. If that is right, add it to its {PEERS}; "
                f"or go on with --without {name}"
            )
