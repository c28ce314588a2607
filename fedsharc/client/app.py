"""The Flower ClientApp: it unpacks a question, has the site answer, and packs the reply."""

from collections.abc import Callable, Iterator, MutableMapping
from functools import lru_cache, partial
from typing import cast

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsharc.client.ledger import Ledger
from fedsharc.client.replies import reply_to, respond
from fedsharc.client.secure_aggregation import simulated_aggregator
from fedsharc.client.site import Site
from fedsharc.core.records import Arrays, derived
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.held_arrays import HeldArrays
from fedsharc.shared.messages import all_questions
from fedsharc.shared.messages.question import Question, SiteInfo

# No kind of question stands for the site's info.
Respond = Callable[[type[Question] | None, Envelope, Context], Envelope]
_held = HeldArrays()  # not in the app, which Ray copies for each message
_LACKING = Envelope(fault="behind", reason="it lacks the arrays of earlier questions")


def build_client_app(reply: Respond) -> ClientApp:
    app = ClientApp()
    for kind in (None, *all_questions()):
        category, action = (kind or SiteInfo).message_type.split(".")
        getattr(app, category)(action)(partial(_on_message, reply, kind))
    return app


def simulated(open_site: Callable[[Context], Site]) -> Respond:
    """`open_site` is called for every message, and should return the same warm site each time."""

    def reply(kind: type[Question] | None, envelope: Envelope, context: Context) -> Envelope:
        site = open_site(context)
        site.memory = _NodeState(context.state)
        if kind is None:
            return Envelope.of(site.info())
        question = _opened(envelope).get(kind) or _opened(envelope).setdefault(kind, envelope.open(kind))
        ledger = Ledger(site.secrets, run="simulated")
        aggregator = partial(simulated_aggregator, site.name, site.memory)
        return respond(question, envelope, ledger, aggregator, partial(reply_to, site, question, ledger))

    return reply


def _on_message(reply: Respond, kind: type[Question] | None, message: Message, context: Context) -> Message:
    whole = _unpacked(*((start, cast(bytes, record.get(start))) for start, record in message.content.items()))
    pieces = (reply(kind, whole, context) if whole else _LACKING).to_pieces()
    return Message(
        RecordDict({start: ConfigRecord({start: piece}) for start, piece in pieces.items()}), reply_to=message
    )


@lru_cache(maxsize=1)
def _unpacked(*pieces: tuple[str, bytes]) -> Envelope | None:
    """The sites of one process share a question, and so all that is derived from it."""
    return _held.completed(Envelope.from_pieces(dict(pieces)))


@derived
def _opened(envelope: Envelope) -> dict[type[Question], Question]:
    """Where the first site leaves the envelope's question for the others."""
    return {}


class _NodeState(MutableMapping[str, Arrays]):
    """A site's memory in Flower's node state, which follows a simulated site from one Ray worker to the next."""

    def __init__(self, state: RecordDict) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Arrays:
        return safetensors.numpy.load(cast(bytes, self._state[name]["arrays"]))

    def __setitem__(self, name: str, arrays: Arrays) -> None:
        # Not as Flower's arrays, whose headers are parsed with `ast`, which fails under threads on Python 3.11.
        packed = safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
        self._state[name] = ConfigRecord({"arrays": packed})

    def __contains__(self, name: object) -> bool:
        return name in self._state

    def __delitem__(self, name: str) -> None:
        del self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)
