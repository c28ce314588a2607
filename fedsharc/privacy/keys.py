"""The keys of sites and coordinators, and their fingerprints."""

import hashlib
import re
import shlex
from functools import lru_cache
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

_PEM = serialization.Encoding.PEM


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def parse_private_key(pem: bytes) -> PrivateKey:
    return _elliptic(serialization.load_pem_private_key(pem, None), PrivateKey)


def write_new_key(path: Path) -> PrivateKey:
    write_atomically(path, private_pem(key := new_key()))
    return key


def read_key(path: Path) -> PrivateKey:
    try:
        key, mode = parse_private_key(path.read_bytes()), path.stat().st_mode
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a key"
        raise InputError(f"{path}: cannot be read ({cause}). Restore it, or run init in a new folder.") from error
    if mode & 0o077:
        raise InputError(f"{path}: other users can read it. Run: chmod 600 {shlex.quote(str(path))}")
    return key


def public_pem(key: PublicKey) -> str:
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


@lru_cache(1024)
def parse_public_key(pem: str) -> PublicKey:
    return _elliptic(serialization.load_pem_public_key(pem.encode()), PublicKey)


def fingerprint(key: PublicKey) -> str:
    """128 bits, in groups that can be read out over the phone."""
    return "-".join(re.findall("....", _digest(key).hex()[:32]))


def digits(fingerprint: str) -> str:
    """However it was typed."""
    return re.sub(r"[\s:-]", "", fingerprint.lower())


def same_fingerprint(typed: str, key: PublicKey) -> bool:
    return digits(typed) == digits(fingerprint(key))


def node_id(key: PublicKey) -> int:
    """From the key, so that a node is the same after the SuperLink restarts. Flower keeps 0 and 1 for itself."""
    return int.from_bytes(_digest(key)[-8:]) | 2


def _digest(key: PublicKey) -> bytes:
    return hashlib.sha256(public_pem(key).encode()).digest()


def _elliptic(key: object, kind: type) -> Any:
    if not isinstance(key, kind):
        raise ValueError("it is not an elliptic-curve key")
    return key
