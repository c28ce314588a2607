"""The process that `coordinator serve` keeps running: Flower's SuperLink behind its two gates."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import anyio.to_thread
import uvicorn

from fedsharc.core.atomic import write_atomically
from fedsharc.core.errors import InputError, writing
from fedsharc.core.prometheus import serve_metrics
from fedsharc.deployment import certificates
from fedsharc.deployment.check_ins import welcome
from fedsharc.deployment.control import Control
from fedsharc.deployment.coordinator_folder import CONFIG, CoordinatorFolder
from fedsharc.deployment.enrolment import split_address
from fedsharc.deployment.flower.superlink import build_superlink, is_own_reply
from fedsharc.deployment.gates import App, control_gate, sites_gate
from fedsharc.deployment.overview import log_changes, overview_of, samples_of
from fedsharc.deployment.supervision import run_as_child
from fedsharc.privacy import keys
from fedsharc.shared.settings import MAX_SITES

_RENEW_SECONDS = (certificates.SERVER_DAYS - 60) * 24 * 3600
_WATCH_SECONDS = 2
_log = logging.getLogger("fedsharc.serving")


def serve(path: Path, metrics: str = "") -> None:
    """Each start makes a new server certificate. The process ends before that runs out, and is started again."""
    coordinator, secret = CoordinatorFolder(path), secrets.token_hex(32)
    public, private = _listen(coordinator), socket.create_server(("127.0.0.1", 0))
    key_file, certificate_file, address = path / ".server.key", path / ".server.crt", coordinator.invitation.address
    with writing(path):
        key = keys.write_new_key(key_file).public_key()
        write_atomically(
            certificate_file, certificates.certify_server(coordinator.key, key, split_address(address)[0]).encode()
        )
        app = build_superlink(coordinator.sites)
        Control(port=private.getsockname()[1], secret=secret).publish(path)
    servers = {
        public: _server(
            sites_gate(app, is_own_reply, lambda *signed: welcome(path, coordinator.sites(), *signed)),
            ssl_keyfile=key_file,
            ssl_certfile=certificate_file,
        ),
        private: _server(control_gate(app, secret)),
    }
    # In a thread, so that uvicorn leaves the signals alone. There is nothing to save, so they may just end it.
    thread = Thread(target=asyncio.run, args=(_serve_all(servers),), daemon=True)
    thread.start()
    _log.info("Listening on %s, for sites that connect to %s.", coordinator.listen, address)
    renew_at, seen = time.time() + _RENEW_SECONDS, overview_of(coordinator)
    if metrics:
        serve_metrics(metrics, lambda: samples_of(overview_of(coordinator)))
    while thread.is_alive() and time.time() < renew_at:
        thread.join(_WATCH_SECONDS)
        with suppress(InputError):  # as while a file is being edited
            log_changes(seen, seen := overview_of(coordinator))


def _listen(coordinator: CoordinatorFolder) -> socket.socket:
    host, port = split_address(coordinator.listen)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise InputError(
            f"{coordinator.path / CONFIG}: listen: {coordinator.listen} cannot be used ({error.strerror}). "
            "Stop what uses that port, or choose another with `fedsharc coordinator init ADDRESS --renew`."
        ) from error


def _server(app: App, **tls: Any) -> uvicorn.Server:
    quiet: dict[str, Any] = {"log_level": "error", "access_log": False, "server_header": False}
    return uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", interface="asgi3", **quiet, **tls))


async def _serve_all(servers: dict[socket.socket, uvicorn.Server]) -> None:
    # Each waiting site holds one of these threads.
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * MAX_SITES
    for listener in servers:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each reply waits 40 ms
    await asyncio.gather(*(server.serve([listener]) for listener, server in servers.items()))


if __name__ == "__main__":
    run_as_child(serve)
