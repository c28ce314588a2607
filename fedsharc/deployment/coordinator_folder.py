"""The coordinator's folder: its key, its invitation, and the sites that it has enrolled."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from fedsharc.core.errors import InputError
from fedsharc.core.toml_files import read_record
from fedsharc.deployment import certificates, folders
from fedsharc.deployment.enrolment import (
    INVITATION,
    Address,
    EnrolmentFile,
    EnrolmentRequest,
    Invitation,
    PublicKeyText,
    SiteName,
    full_address,
    split_address,
)
from fedsharc.privacy import keys

CONFIG, _KEY, _ROSTER = "coordinator.toml", "authority.key", "sites.toml"


class CoordinatorConfig(EnrolmentFile):
    listen: Address


class Roster(EnrolmentFile):
    sites: dict[SiteName, PublicKeyText]


class CoordinatorFolder(folders.KeyedFolder):
    key_file = _KEY

    def __init__(self, path: Path) -> None:
        folders.require(path / CONFIG, "coordinator")
        self.path, self.invitation_file = path, path / INVITATION

    @classmethod
    def create(cls, path: Path, address: str) -> "CoordinatorFolder":
        listen = _listening_address(address)
        with folders.changing(path):
            folders.make_private(path)
            key = keys.write_new_key(path / _KEY)
            Invitation(address=address, certificate=certificates.certify_authority(key)).write(path / INVITATION)
            Roster(sites={}).write(path / _ROSTER)
            CoordinatorConfig(listen=listen).write(path / CONFIG)
        return cls(path)

    def renew(self, address: str | None) -> None:
        """A new invitation for the same key, so that the fingerprint stays."""
        listen, certificate = address and _listening_address(address), certificates.certify_authority(self.key)
        with folders.changing(self.path):
            Invitation(address=address or self.invitation.address, certificate=certificate).write(self.invitation_file)
            if listen:
                CoordinatorConfig(listen=listen).write(self.path / CONFIG)

    @property
    def invitation(self) -> Invitation:
        return read_record(Invitation, self.invitation_file)

    @property
    def listen(self) -> str:
        return read_record(CoordinatorConfig, self.path / CONFIG).listen

    def sites(self) -> dict[str, keys.PublicKey]:
        """As the file has them now. Every request from a site asks."""
        folders.require(file := self.path / _ROSTER, "coordinator")
        return _parse_roster(file, file.read_bytes())

    def nodes(self) -> dict[str, int]:
        return {name: keys.node_id(key) for name, key in self.sites().items()}

    def enrol(self, request_file: Path, fingerprint: str) -> str:
        """Returns the site's name."""
        request = read_record(EnrolmentRequest, request_file)
        if not keys.same_fingerprint(fingerprint, keys.parse_public_key(request.public_key)):
            raise InputError(
                f"{request_file}: its key does not have that fingerprint. Check it with the site, where "
                "`fedsharc site check` shows it. If it is right, the file was changed on its way."
            )
        with self._changing_roster() as sites:
            if sites.get(request.name, request.public_key) != request.public_key:
                raise InputError(f"{request_file}: {request.name} is enrolled with another key. Revoke that one first.")
            if others := [name for name, key in sites.items() if key == request.public_key and name != request.name]:
                raise InputError(f"{request_file}: its key is enrolled as {others[0]}. Each site needs its own init.")
            sites[request.name] = request.public_key
        return request.name

    def revoke(self, name: str) -> None:
        with self._changing_roster() as sites:
            if not sites.pop(name, None):
                raise InputError(f"{name}: is not enrolled. The sites are: {', '.join(sites) or 'none'}.")

    @contextmanager
    def _changing_roster(self) -> Iterator[dict[str, str]]:
        with folders.changing(self.path), FileLock(self.path / ".sites.lock"):
            sites = dict(read_record(Roster, self.path / _ROSTER).sites)
            yield sites
            Roster(sites=dict(sorted(sites.items()))).write(self.path / _ROSTER)


@lru_cache(maxsize=1)
def _parse_roster(file: Path, contents: bytes) -> dict[str, keys.PublicKey]:
    return {name: keys.parse_public_key(key) for name, key in read_record(Roster, file).sites.items()}


def _listening_address(address: str) -> str:
    """Every interface, since the name may be a router's, unless the sites are on this machine."""
    try:
        host, port = split_address(address)
    except ValueError as error:
        raise InputError(f"ADDRESS: {error}.") from error
    if host in ("0.0.0.0", "::"):
        raise InputError(f"ADDRESS: no site can connect to {host}. Give the name or address at which they reach you.")
    if host == "localhost" or host.startswith("127.") or host == "::1":
        return full_address(address).replace("localhost", "127.0.0.1")
    return f"[::]:{port}" if ":" in host else f"0.0.0.0:{port}"
