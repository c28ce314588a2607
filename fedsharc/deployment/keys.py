"""Keys, their fingerprints, and the coordinator's certificates."""

import hashlib
import ipaddress
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsharc.shared.atomic import write_atomically
from fedsharc.shared.errors import InputError

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

AUTHORITY_DAYS, SERVER_DAYS = 3650, 397
_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedsharc coordinator")])


def write_new_key(path: Path) -> PrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    write_atomically(path, key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return key


def read_key(path: Path) -> PrivateKey:
    try:
        key, mode = serialization.load_pem_private_key(path.read_bytes(), None), path.stat().st_mode
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a key"
        raise InputError(f"{path}: cannot be read ({cause}). Restore it, or run init in a new folder.") from error
    if mode & 0o077:
        raise InputError(f"{path}: other users can read it. Run: chmod 600 {shlex.quote(str(path))}")
    return _elliptic(key, PrivateKey)


def public_pem(key: PublicKey) -> str:
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def parse_public_key(pem: str) -> PublicKey:
    return _elliptic(serialization.load_pem_public_key(pem.encode()), PublicKey)


def certified_key(certificate: x509.Certificate) -> PublicKey:
    return _elliptic(certificate.public_key(), PublicKey)


def fingerprint(key: PublicKey) -> str:
    """128 bits, in groups that can be read out over the phone."""
    return "-".join(re.findall("....", _digest(key).hex()[:32]))


def same_fingerprint(typed: str, key: PublicKey) -> bool:
    return re.sub(r"[\s:-]", "", typed.lower()) == fingerprint(key).replace("-", "")


def node_id(key: PublicKey) -> int:
    """From the key, so that a node is the same after the SuperLink restarts. Flower keeps 0 and 1 for itself."""
    return int.from_bytes(_digest(key)[-8:]) | 2


def certify_authority(key: PrivateKey) -> str:
    builder = _builder(_AUTHORITY, key.public_key(), AUTHORITY_DAYS)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and lists
    return _sign(builder.add_extension(usage, critical=True), key)


def certify_server(authority: PrivateKey, key: PublicKey, host: str) -> str:
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    builder = _builder(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedsharc SuperLink")]), key, SERVER_DAYS)
    for extension in (
        x509.SubjectAlternativeName([name]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    return _sign(builder, authority)


def _builder(subject: x509.Name, key: PublicKey, days: int) -> x509.CertificateBuilder:
    # Valid since long ago, so that a site whose clock is behind is told about its clock.
    start, end = datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC) + timedelta(days)
    builder = x509.CertificateBuilder().issuer_name(_AUTHORITY).subject_name(subject).public_key(key)
    builder = builder.serial_number(x509.random_serial_number()).not_valid_before(start).not_valid_after(end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _sign(builder: x509.CertificateBuilder, authority: PrivateKey) -> str:
    return builder.sign(authority, hashes.SHA256()).public_bytes(_PEM).decode()


def _digest(key: PublicKey) -> bytes:
    return hashlib.sha256(public_pem(key).encode()).digest()


def _elliptic(key: object, kind: type) -> Any:
    if not isinstance(key, kind):
        raise ValueError("it is not an elliptic-curve key")
    return key
