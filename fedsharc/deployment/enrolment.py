"""The two files that pass between a coordinator and a site before any connection. Neither is secret."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator

from fedsharc.core.atomic import write_atomically
from fedsharc.core.records import Record
from fedsharc.deployment import certificates
from fedsharc.privacy import keys

INVITATION, REQUEST = "invitation.toml", "request.toml"
DEFAULT_PORT = 8443


def split_address(address: str) -> tuple[str, int]:
    """HOST or HOST:PORT, with an IPv6 host in brackets."""
    if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:.]+\])(:[1-9]\d{0,4})?", address):
        raise ValueError(f"'{address}' should be HOST or HOST:PORT, as in ids.example.org:{DEFAULT_PORT}")
    parts = urlsplit(f"//{address}")
    return str(parts.hostname), parts.port or DEFAULT_PORT


def full_address(address: str) -> str:
    host, port = split_address(address)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_name(name: str) -> str:
    if not (0 < len(name) <= 100 and name.isprintable() and name == name.strip()):
        raise ValueError("should be 1 to 100 printable characters, with no space at either end")
    return name


def _one_certificate(pem: str) -> str:
    """Written anew, so that nothing else in the text is trusted with it."""
    try:
        certificates.certified_key(certificate := x509.load_pem_x509_certificate(pem.encode()))
    except ValueError as error:
        raise ValueError("is damaged. Copy the file from the coordinator again") from error
    return certificate.public_bytes(Encoding.PEM).decode()


def _public_key(pem: str) -> str:
    try:
        return keys.public_pem(keys.parse_public_key(pem))
    except ValueError as error:
        raise ValueError("is damaged. Copy the file from the site again") from error


Address = Annotated[str, AfterValidator(full_address)]
SiteName = Annotated[str, AfterValidator(check_name)]
PublicKeyText = Annotated[str, AfterValidator(_public_key)]


class EnrolmentFile(Record):
    format: Literal[1] = 1

    def write(self, path: Path) -> None:
        write_atomically(path, tomli_w.dumps(self.model_dump(), multiline_strings=True).encode(), mode=0o644)


class Invitation(EnrolmentFile):
    address: Address
    certificate: Annotated[str, AfterValidator(_one_certificate)]

    @property
    def authority(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate.encode())


class EnrolmentRequest(EnrolmentFile):
    name: SiteName
    public_key: PublicKeyText
