"""The two ways into the SuperLink, which by itself answers everything on one port and asks for no login."""

import hmac
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from fedsharc.deployment import check_ins
from fedsharc.shared.envelope import PIECE_BYTES

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Event, Receive, Send], Awaitable[None]]

SECRET_HEADER = "x-fedsharc-secret"
# The Fleet API, less the two calls with which a node would enrol or revoke itself.
_FLEET_CALLS = frozenset(
    f"/v1/fleet/{call}"
    for call in (
        *("activate-node", "deactivate-node", "send-node-heartbeat", "get-run", "get-fab"),
        *("pull-messages", "pull-object", "confirm-message-received", "push-messages", "push-object"),
    )
)
_MAX_BYTES = PIECE_BYTES + 2**16
_OK, _FORBIDDEN, _TOO_LARGE, _UNAUTHORISED = 200, 403, 413, 401


def sites_gate(app: App, is_own_reply: Callable[[bytes], bool], welcome: Callable[[bytes, bytes], bytes | None]) -> App:
    """For the port that sites use. Flower checks each call's signature behind it."""

    async def gate(scope: Event, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in (*_FLEET_CALLS, check_ins.PATH):
            return await _answer(send, _FORBIDDEN)
        if (body := await _read_body(receive)) is None:
            return await _answer(send, _TOO_LARGE)
        if scope["path"] == check_ins.PATH:
            answer = welcome(body, dict(scope["headers"]).get(check_ins.SIGNATURE_HEADER.encode(), b""))
            return await _answer(send, _OK if answer else _UNAUTHORISED, answer or b"")
        # Flower would let a node send in the name of another, or of the coordinator.
        if scope["path"].endswith("/push-messages") and not is_own_reply(body):
            return await _answer(send, _FORBIDDEN)
        unread: list[Event] = [{"type": "http.request", "body": body}]

        async def replay() -> Event:
            return unread.pop() if unread else await receive()

        # Flower decides whether to check the signature from a URL that it builds with this header.
        scope["headers"] = [(b"host", b"superlink"), *(pair for pair in scope["headers"] if pair[0] != b"host")]
        return await app(scope, replay, send)

    return gate


def control_gate(app: App, secret: str) -> App:
    """For a loopback port. Only the owner of the coordinator's folder can read the secret."""

    async def gate(scope: Event, receive: Receive, send: Send) -> None:
        if hmac.compare_digest(dict(scope["headers"]).get(SECRET_HEADER.encode(), b""), secret.encode()):
            return await app(scope, receive, send)
        return await _answer(send, _FORBIDDEN)

    return gate


async def _read_body(receive: Receive) -> bytes | None:
    body = bytearray()
    while len(body) <= _MAX_BYTES:
        event = await receive()
        body += event.get("body", b"")
        if not event.get("more_body"):
            break
    return bytes(body) if len(body) <= _MAX_BYTES else None


async def _answer(send: Send, status: int, body: bytes = b"") -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"connection", b"close")]})
    await send({"type": "http.response.body", "body": body})
