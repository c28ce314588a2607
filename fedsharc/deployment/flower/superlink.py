"""Flower's SuperLink, with a state that follows the roster, holds a poll until there is news, and notices losses."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from threading import Condition
from typing import Any

from fastapi import FastAPI
from flwr.app import Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NodeStatus
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.object_store import NoObjectInStoreError, ObjectStore
from flwr.superlink.federation import FederationManager
from flwr.superlink.main import create_app
from google.protobuf.message import DecodeError

from fedsharc.deployment.flower.process import silence_telemetry
from fedsharc.privacy import keys
from fedsharc.shared.envelope import PIECE_BYTES

Sites = Callable[[], Mapping[str, keys.PublicKey]]

# A SuperNode sleeps 3 s after an empty poll, and gives a request 30 s.
_NODE_POLL_SECONDS = 20
_COORDINATOR_POLL_SECONDS = 1
_SPARE_OBJECTS = 4  # the message, its records, and room for its header
_log = logging.getLogger(__name__)


def build_superlink(sites: Sites) -> FastAPI:
    """It starts no process for a run: `coordinator train` comes for that task itself."""
    silence_telemetry()
    # Flower logs what a refused or a late call is expected to cause as errors with tracebacks.
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    os.environ.pop("FLWR_DATABASE", None)
    app = create_app()
    app.state.enable_supernode_auth = True
    factory = app.state.linkstate_factory
    factory.state_instance = _LinkState(factory.federation_manager, factory.objectstore_factory.store(), sites)
    return app


def is_own_reply(body: bytes) -> bool:
    """Whether a request to push messages holds only a reply from the node that it is signed for."""
    try:
        request = PushMessagesRequest.FromString(body)
    except DecodeError:
        return False
    sent = [message.metadata for message in request.messages_list]
    return len(sent) == 1 and sent[0].src_node_id == request.node.node_id and bool(sent[0].reply_to_message_id)


class _LinkState(InMemoryLinkState):
    """A node has at most one message, and works on it before it polls again."""

    def __init__(self, federations: FederationManager, store: ObjectStore, sites: Sites) -> None:
        super().__init__(federations, store)
        self._sites, self._news = sites, Condition(self.lock)
        self._followed: Mapping[str, keys.PublicKey] = {}
        self._polls: dict[int, object] = {}  # each node's latest
        self._follow_roster()

    def get_node_id_by_public_key(self, public_key: bytes) -> int | None:
        """Every call from a site passes here, so a revocation holds at once."""
        self._follow_roster()
        return super().get_node_id_by_public_key(public_key)

    def get_node_info(self, **filters: Any) -> Sequence[NodeInfo]:
        self._follow_roster()
        return super().get_node_info(**filters)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Stock Flower would turn a restarted node away for a minute, until its old self had timed out."""
        if self.nodes[node_id].status != NodeStatus.ONLINE:
            _log.info("%s connected.", self.nodes[node_id].name)
        return self.acknowledge_node_heartbeat(node_id, heartbeat_interval)

    def deactivate_node(self, node_id: int) -> bool:
        _log.info("%s left.", self.nodes[node_id].name)
        with self._news:
            self._polls.pop(node_id, None)
            self._news.notify_all()
        return super().deactivate_node(node_id)

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        with self._news:
            if question := self.message_ins_store.get(message.metadata.reply_to_message_id):
                most_pieces = int(question.metadata.group_id or 0) // PIECE_BYTES
                if len(list(iterate_object_tree(object_tree))) > most_pieces + _SPARE_OBJECTS:
                    return False, []
            elif not message.metadata.reply_to_message_id:
                self._drop(self._addressed_to(message.metadata.dst_node_id))
        stored = super().store_message_and_object_tree(message, object_tree, session_id)
        self._announce()
        return stored

    def store_object(self, run_id: int, session_id: str, object_id: str, object_content: bytes) -> bool:
        stored = super().store_object(run_id, session_id, object_id, object_content)
        self._announce()
        return stored

    def get_message_ins(self, node_id: int, limit: int | None, *, run_id: int | None = None) -> list[Message]:
        if node_id == SUPERLINK_NODE_ID:
            return []
        self.acknowledge_node_heartbeat(node_id, HEARTBEAT_DEFAULT_INTERVAL)
        with self._news:
            # What it was given and has not answered is lost. The coordinator is told, and asks again.
            given = [message for message in self._addressed_to(node_id) if message.metadata.delivered_at]
            self._drop([message for message in given if not self._is_whole(self._reply_id(message))])
            self._polls[node_id] = poll = object()
            self._news.notify_all()

            def is_ready() -> bool:
                waiting = [message for message in self._addressed_to(node_id) if not message.metadata.delivered_at]
                return any(self._is_whole(message.metadata.message_id) for message in waiting)

            # An earlier poll may have no one left at its other end, and must not take the message.
            self._news.wait_for(lambda: self._polls.get(node_id) is not poll or is_ready(), _NODE_POLL_SECONDS)
            return super().get_message_ins(node_id, limit) if self._polls.get(node_id) is poll and is_ready() else []

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """Only whole replies: Flower's Grid would wait for the rest of one, whatever became of its site."""

        def settled() -> set[str]:
            return {message_id for message_id in message_ids if self._is_settled(message_id)}

        with self._news:
            return super().get_message_res(self._news.wait_for(settled, _COORDINATOR_POLL_SECONDS), run_id)

    def _is_settled(self, message_id: str) -> bool:
        if not (message := self.message_ins_store.get(message_id)):
            return True
        node = self.nodes.get(message.metadata.dst_node_id)
        return not node or node.online_until < time.time() or self._is_whole(self._reply_id(message))

    def _reply_id(self, message: Message) -> str:
        return self.message_ins_id_to_message_res_id.get(message.metadata.message_id, "")

    def _is_whole(self, message_id: str) -> bool:
        try:
            tree = self.object_store.get_object_tree(message_id)
        except NoObjectInStoreError:
            return False
        return all(self.object_store.get(part.object_id) for part in iterate_object_tree(tree))

    def _addressed_to(self, node_id: int) -> list[Message]:
        return [message for message in self.message_ins_store.values() if message.metadata.dst_node_id == node_id]

    def _drop(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self.object_store.delete(self._reply_id(message))
            self.object_store.delete(message.metadata.message_id)
        self.delete_messages({message.metadata.message_id for message in messages})

    def _announce(self) -> None:
        with self._news:
            self._news.notify_all()

    def _follow_roster(self) -> None:
        with self.lock:
            if (sites := self._sites()) is self._followed:
                return
            nodes = {}
            for name, key in sites.items():
                new = NodeInfo(node_id=keys.node_id(key), status=NodeStatus.REGISTERED, name=name)
                new.owner_aid, new.owner_name = NOOP_FLWR_AID, NOOP_ACCOUNT_NAME
                new.public_key = keys.public_pem(key).encode()
                nodes[new.node_id] = self.nodes.get(new.node_id, new)
            self.nodes, self._followed = nodes, sites
            self.node_public_key_to_node_id = {node.public_key: node_id for node_id, node in nodes.items()}
