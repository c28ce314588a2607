"""What Flower's own programs set up in a process before an app can run."""

from flwr.app import Message
from flwr.supercore import telemetry
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "assume_identity", "set_message_id", "silence_telemetry"]


def assume_identity(run_id: int) -> None:
    """Outside Flower's own runtimes, no Message can be made until this process-wide identity is set."""
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, 1


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def silence_telemetry() -> None:
    """Flower reads its switch once, on import, which the caller's program may have done already."""
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
