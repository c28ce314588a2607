"""The coordinator's certificates: its own as an authority, and its server's."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsharc.privacy.keys import PrivateKey, PublicKey

AUTHORITY_DAYS, SERVER_DAYS = 3650, 397
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedsharc coordinator")])


def certified_key(certificate: x509.Certificate) -> PublicKey:
    if not isinstance(key := certificate.public_key(), PublicKey):
        raise ValueError("it is not an elliptic-curve key")
    return key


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
    return builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
