"""The Flower ClientApp: it unpacks a question, has the site answer, and packs the reply."""

import json
from collections.abc import Callable
from functools import partial

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsharc.client.answers import answer, greet
from fedsharc.client.site import Site
from fedsharc.shared.errors import RunError
from fedsharc.shared.messages import QUESTIONS, Greeting, Question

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
    arrays = {name: array.numpy() for name, array in message.content.array_records["arrays"].items()}
    try:
        reply = answer(open_site(context), kind.unpack(header, arrays))
    except RunError as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    record = ArrayRecord({name: Array(array) for name, array in reply.items()})
    return Message(RecordDict({"header": ConfigRecord({"json": "{}"}), "arrays": record}), reply_to=message)
