"""Flower's SuperNode loop, with each message answered in its own process.

Stock Flower installs the run's bundle and starts a process for it on every message, through a port on the site.
Here nothing looks at the bundle's code, no port is open, and the rows stay warm.
"""

import logging
import threading
from collections.abc import Sequence
from typing import Any, cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ISOLATION_MODE_PROCESS, ErrorCode
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStore, ObjectStoreFactory
from flwr.supernode.nodestate import InMemoryNodeState, NodeStateFactory
from flwr.supernode.start_client_internal import _insert_message, start_client_internal

from fedsharc.core.version import __version__
from fedsharc.deployment.enrolment import Invitation
from fedsharc.deployment.flower.process import assume_identity, set_message_id, silence_telemetry
from fedsharc.privacy import keys
from fedsharc.shared.messages import all_questions
from fedsharc.shared.messages.question import SiteInfo

_log = logging.getLogger(__name__)


def run_supernode(app: ClientApp, invitation: Invitation, key: keys.PrivateKey) -> None:
    """It reconnects for ever. It ends on a signal, on a wrong certificate, and when its key is refused."""
    silence_telemetry()
    flower = logging.getLogger("flwr")
    flower.handlers, flower.propagate = logging.getLogger("fedsharc").handlers, False
    flower.addFilter(lambda line: line.levelno >= logging.WARNING)
    # The heartbeat's thread ends with the refusal that also ends the process.
    threading.excepthook = lambda failure: _log.warning("The heartbeat stopped: %s.", failure.exc_type.__name__)
    states = NodeStateFactory(ObjectStoreFactory())
    states.state_instance = _AnsweringState(states.objectstore_factory.store(), app)
    start_client_internal(
        state_factory=states,
        server_address=invitation.address,
        node_config={},
        root_certificates=invitation.certificate.encode(),
        insecure=False,
        authentication_keys=(key, key.public_key()),
        isolation=ISOLATION_MODE_PROCESS,
        runtime_dependency_install=False,
    )


class _AnsweringState(InMemoryNodeState):
    """Answers when the loop first looks for replies, so that it never has to sleep and look again."""

    def __init__(self, store: ObjectStore, app: ClientApp) -> None:
        super().__init__(store)
        self._app, self._known = app, {SiteInfo.message_type, *(kind.message_type for kind in all_questions())}

    def create_task(self, *_: Any, **__: Any) -> int:
        """No other process will come for a task, so none is kept."""
        return 1

    def get_messages_legacy(self, **filters: Any) -> Sequence[Message]:
        for envelope in super().get_messages_legacy(is_reply=False):
            message_id = envelope.metadata.message_id
            self.record_message_processing_start(message_id)
            reply = self._answer(envelope)
            self.record_message_processing_end(message_id)
            self.object_store.delete(message_id)
            _insert_message(reply, self, self.object_store)
        return super().get_messages_legacy(**filters)

    def _answer(self, envelope: Message) -> Message:
        store, message_id, run = self.object_store, envelope.metadata.message_id, envelope.metadata.run_id
        assume_identity(run)
        if (asked := envelope.metadata.message_type) not in self._known:
            reason = f"its fedsharc {__version__} lacks the question {asked[:40]}. Upgrade it"
            _log.warning("Did not answer: %s.", reason)
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=envelope)
        try:
            parts = [part.object_id for part in iterate_object_tree(store.get_object_tree(message_id))]
            contents = {part: store.get(part) or b"" for part in parts}
            message = cast(Message, inflate_object_from_contents(message_id, contents))
            set_message_id(message, message_id)
            return self._app(message, Context(run, self.get_node_id(), {}, RecordDict(), {}))
        except Exception:
            _log.exception("Could not answer %s.", envelope.metadata.message_type)
            reason = "it could not read the message, or could not log its reply. Its own log says more"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=envelope)
