"""Between runs, a site tells the coordinator its release and its live model, and learns who else is enrolled."""

import json
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, Field, TypeAdapter

from fedsharc.core.atomic import write_atomically
from fedsharc.core.version import PROTOCOL, __version__
from fedsharc.deployment.enrolment import Invitation, SiteName
from fedsharc.privacy import keys

PATH, SIGNATURE_HEADER = "/fedsharc/check-in", "x-fedsharc-signature"
_FILE, _PURPOSE, _SIGNING = ".check-ins.json", b"fedsharc check-in\n", ec.ECDSA(hashes.SHA256())
_FRESH_SECONDS = 600
_WORD = r"^[\w.+!-]{1,64}$"


class CheckIn(BaseModel):
    """A later release may add fields, which are passed over."""

    fingerprint: str
    time: float = Field(allow_inf_nan=False)
    version: str = Field(pattern=_WORD)
    protocol: int = Field(ge=0, lt=2**31)
    live_model: str | None = Field(pattern=r"^[\w.+-]{0,64}$")  # empty: it has none. None: it does not say
    waiting_peers: int = Field(0, ge=0, lt=2**31)


class Welcome(BaseModel):
    version: str = Field(pattern=_WORD)
    protocol: int
    peers: dict[SiteName, str]  # the other enrolled sites' fingerprints


def check_in(invitation: Invitation, key: keys.PrivateKey, live_model: str | None, waiting_peers: int) -> Welcome:
    """Raises httpx.HTTPError, or ValueError for an answer that is no welcome."""
    own = CheckIn(
        fingerprint=keys.fingerprint(key.public_key()),
        time=time.time(),
        version=__version__,
        protocol=PROTOCOL,
        live_model=live_model,
        waiting_peers=waiting_peers,
    )
    body, trust = own.model_dump_json().encode(), ssl.create_default_context(cadata=invitation.certificate)
    headers = {SIGNATURE_HEADER: key.sign(_PURPOSE + body, _SIGNING).hex()}
    response = httpx.post(
        f"https://{invitation.address}{PATH}", content=body, headers=headers, verify=trust, timeout=10
    )
    return Welcome.model_validate_json(response.raise_for_status().content)


def welcome(folder: Path, sites: Mapping[str, keys.PublicKey], body: bytes, signature: bytes) -> bytes | None:
    """The coordinator's side. None unless an enrolled site has signed it just now."""
    try:
        told, fingerprints = CheckIn.model_validate_json(body), {name: keys.fingerprint(sites[name]) for name in sites}
        (name,) = (name for name, own in fingerprints.items() if own == told.fingerprint)
        sites[name].verify(bytes.fromhex(signature.decode()), _PURPOSE + body, _SIGNING)
    except (ValueError, InvalidSignature):
        return None
    if abs(told.time - time.time()) > _FRESH_SECONDS:
        return None
    known = read_check_ins(folder, sites)
    if name not in known or known[name].model_dump(exclude={"time"}) != told.model_dump(exclude={"time"}):
        stored = {name: each.model_dump() for name, each in (known | {name: told}).items()}
        write_atomically(folder / _FILE, json.dumps(stored).encode(), flush_to_disk=False)
    del fingerprints[name]
    return Welcome(version=__version__, protocol=PROTOCOL, peers=fingerprints).model_dump_json().encode()


def read_check_ins(folder: Path, sites: Mapping[str, keys.PublicKey]) -> dict[str, CheckIn]:
    """The latest of each of these sites that has made one."""
    with suppress(OSError, ValueError):
        stored = TypeAdapter(dict[str, CheckIn]).validate_json((folder / _FILE).read_bytes())
        return {
            name: each
            for name, each in stored.items()
            if name in sites and keys.same_fingerprint(each.fingerprint, sites[name])
        }
    return {}
