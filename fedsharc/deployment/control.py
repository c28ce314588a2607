"""How commands at the coordinator find the running SuperLink, and prove that they may use it."""

import ssl
from pathlib import Path

import httpx

from fedsharc.core.atomic import write_atomically
from fedsharc.core.records import Record
from fedsharc.deployment.gates import SECRET_HEADER

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # trusts nobody, and spares loading the authorities each time
_FILE = ".control.json"


class Control(Record):
    port: int
    secret: str

    @classmethod
    def find(cls, folder: Path) -> "Control":
        """Raises FileNotFoundError if no SuperLink has ever run there."""
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def publish(self, folder: Path) -> None:
        write_atomically(folder / _FILE, self.model_dump_json().encode())

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def client(self) -> httpx.Client:
        # A proxy from the environment must not see the secret.
        return httpx.Client(headers={SECRET_HEADER: self.secret}, timeout=30, trust_env=False, verify=_NO_TLS)
