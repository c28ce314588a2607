"""The coordinator's side of the SuperLink: a Flower run for the ServerApp, started anew if the SuperLink restarts."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import TypeVar

import httpx
import tomli_w
from flwr.app import Context, Error, Message, RecordDict
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import ListNodesRequest, StartRunRequest, StopRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest, SendTaskHeartbeatRequest
from flwr.serverapp import ServerApp
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.superlink.grid import HttpGrid

from fedsharc.core.version import __version__
from fedsharc.deployment.control import Control
from fedsharc.deployment.flower.process import assume_identity, silence_telemetry

Client = TypeVar("Client", bound=ProtobufClient)

_HEARTBEAT_SECONDS = 10
_GONE = (httpx.HTTPError, FileNotFoundError, ObjectPushError)


def run_on_superlink(app: ServerApp, folder: Path) -> None:
    grid = LastingGrid(folder, empty_bundle())
    try:
        app(grid, Context(0, SUPERLINK_NODE_ID, {}, RecordDict(), {}))
    finally:
        grid.close()


def last_heard(folder: Path) -> dict[str, float | None] | None:
    """For each site: None if it is online, else when it last was, or 0. None if the SuperLink does not answer."""
    with suppress(*_GONE), _client(ControlHttpClient, Control.find(folder)) as control:
        nodes = control.ListNodes(ListNodesRequest()).nodes_info
        return {node.name: None if node.status == NodeStatus.ONLINE else node.online_until for node in nodes}
    return None


def empty_bundle() -> bytes:
    """Flower starts no run without one. It holds no code, and neither side loads what it names."""
    app = {"publisher": "fedsharc", "components": dict.fromkeys(("serverapp", "clientapp"), "installed:app")}
    project = {"project": {"name": "fedsharc", "version": __version__}, "tool": {"flwr": {"app": app}}}
    return build_fab_from_files({"pyproject.toml": tomli_w.dumps(project).encode()})[0]


class LastingGrid(HttpGrid):
    """While the SuperLink is away, no node is online and every message is lost. The ServerApp knows both cases."""

    def __init__(self, folder: Path, bundle: bytes) -> None:
        super().__init__(insecure=True, token="given to each run's own client")
        silence_telemetry()
        assume_identity(0)
        logging.getLogger("flwr").propagate = False  # Opacus gives the root logger a handler that shows everything
        self._folder, self._bundle, self._closed = folder, bundle, Event()
        self._sent: dict[str, Message] = {}

    def get_node_ids(self) -> list[int]:
        with self._minding_the_link():
            if not self._client:
                self._start_run()
            return list(super().get_node_ids())
        return []

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        with self._minding_the_link():
            if self._client:
                super().push_messages(messages)
        # One that the SuperLink did not take is reported as lost when its reply is asked for.
        latest = {message.metadata.dst_node_id: message for message in (*self._sent.values(), *messages)}
        self._sent = {message.metadata.message_id or message.object_id: message for message in latest.values()}
        return [message.metadata.message_id or message.object_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._minding_the_link():
            if self._client:
                return list(super().pull_messages(message_ids))
        lost = []
        for message_id in message_ids:
            lost.append(Message(Error(ErrorCode.MESSAGE_UNAVAILABLE), reply_to=self._sent[message_id]))
            lost[-1].metadata.__dict__["_reply_to_message_id"] = message_id
        return lost

    def close(self) -> None:
        self._closed.set()
        if self._client:
            with suppress(*_GONE), _client(ControlHttpClient, self._control) as control:
                control.StopRun(StopRunRequest(run_id=self.run.run_id))
        super().close()

    def _start_run(self) -> None:
        self._control = Control.find(self._folder)
        with _client(ControlHttpClient, self._control) as control:
            control.StartRun(StartRunRequest(fab=Fab(content=self._bundle)))
        with _client(RuntimeHttpClient, self._control) as runtime:
            token = runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])).token
        client = _client(RuntimeHttpClient, self._control, RuntimeTokenHttpInterceptor(token))
        self.set_run(run_from_proto(client.PullTaskInput(PullTaskInputRequest()).run))
        assume_identity(self.run.run_id)
        self._client, self._closed = client, Event()
        Thread(target=_keep_alive, args=(client, self._closed), daemon=True).start()

    @contextmanager
    def _minding_the_link(self) -> Iterator[None]:
        try:
            yield
        except _GONE:
            self.close()


def _client(kind: type[Client], control: Control, *interceptors: ProtobufClientInterceptor) -> Client:
    """Without Flower's retries, which would go on for ever, or end this process when a token is refused."""
    client = kind(f"http://{control.address}", interceptors=interceptors)
    client.close()
    client._client = control.client()
    return client


def _keep_alive(client: RuntimeHttpClient, closed: Event) -> None:
    """Flower ends a run whose ServerApp is silent for a minute, as during a warm start."""
    with suppress(httpx.HTTPError, RuntimeError):
        while not closed.wait(_HEARTBEAT_SECONDS):
            client.SendTaskHeartbeat(SendTaskHeartbeatRequest())
