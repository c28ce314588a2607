"""The Flower ClientApp: it unpacks a question, has the site answer, and packs the reply."""

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import cast

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsharc.client.ledger import Ledger
from fedsharc.client.replies import greet, reply_to
from fedsharc.client.secure_aggregation import simulated_aggregator
from fedsharc.client.site import Site
from fedsharc.core.records import Arrays
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages import QUESTIONS, Handshake, MaskWith, Question, SiteInfo, Spending

# No kind of question stands for the greeting.
Respond = Callable[[type[Question] | None, Envelope, Context], Envelope]


def build_client_app(respond: Respond) -> ClientApp:
    app = ClientApp()
    for kind in (None, *QUESTIONS):
        category, action = (kind or SiteInfo).message_type.split(".")
        getattr(app, category)(action)(partial(_on_message, respond, kind))
    return app


def simulated(open_site: Callable[[Context], Site]) -> Respond:
    """`open_site` is called for every message, and should return the same warm site each time."""

    def respond(kind: type[Question] | None, envelope: Envelope, context: Context) -> Envelope:
        site = open_site(context)
        site.memory = _NodeState(context.state)
        if kind is None:
            return Envelope.of(greet(site))
        question, ledger = kind.unpack(envelope.header, envelope.arrays), Ledger(site.secrets, run="simulated")
        if isinstance(question, Spending):
            return Envelope.of(ledger.statement(question))
        if isinstance(question, Handshake):
            return simulated_aggregator(site.name, site.memory).shake(question)
        answer = partial(reply_to, site, question, ledger)
        if envelope.masking:
            return simulated_aggregator(site.name, site.memory).masked(question, MaskWith(**envelope.masking), answer)
        return answer()

    return respond


def _on_message(respond: Respond, kind: type[Question] | None, message: Message, context: Context) -> Message:
    envelope = Envelope.from_pieces(
        {start: record.get(start) for start, record in message.content.config_records.items()}
    )
    pieces = respond(kind, envelope, context).to_pieces()
    return Message(
        RecordDict({start: ConfigRecord({start: piece}) for start, piece in pieces.items()}), reply_to=message
    )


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
