"""The Flower ClientApp: it unpacks a question, has the site answer, and packs the reply."""

import json
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsharc.client.answers import answer, greet
from fedsharc.client.site import Site
from fedsharc.shared.errors import RunError
from fedsharc.shared.messages import QUESTIONS, Greeting, Question
from fedsharc.shared.records import Arrays

OpenSite = Callable[[Context], Site]


def build_client_app(open_site: OpenSite) -> ClientApp:
    """`open_site` is called for every message, and should return the same warm site each time."""
    app = ClientApp()
    handlers = {kind.message_type: partial(_on_question, open_site, kind) for kind in QUESTIONS}
    for message_type, handler in (handlers | {Greeting.message_type: partial(_on_greeting, open_site)}).items():
        category, action = message_type.split(".")
        getattr(app, category)(action)(handler)
    return app


def _on_greeting(open_site: OpenSite, message: Message, context: Context) -> Message:
    header = ConfigRecord({"json": greet(open_site(context)).model_dump_json()})
    return Message(RecordDict({"header": header, "arrays": ArrayRecord()}), reply_to=message)


def _on_question(open_site: OpenSite, kind: type[Question], message: Message, context: Context) -> Message:
    header = json.loads(str(message.content.config_records["header"]["json"]))
    site = open_site(context)
    site.memory = _NodeState(context.state)
    try:
        reply = answer(site, kind.unpack(header, _arrays(message.content.array_records["arrays"])))
    except RunError as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    return Message(RecordDict({"header": ConfigRecord({"json": "{}"}), "arrays": _record(reply)}), reply_to=message)


class _NodeState(MutableMapping[str, Arrays]):
    """A site's memory in Flower's node state, which follows a simulated site from one Ray worker to the next."""

    def __init__(self, state: RecordDict) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Arrays:
        return _arrays(self._state.array_records[name])

    def __setitem__(self, name: str, arrays: Arrays) -> None:
        self._state[name] = _record(arrays)

    def __delitem__(self, name: str) -> None:
        del self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)


def _arrays(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def _record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})
