"""How a site works out each reply. A question's handler is in the file that is named like the question's own."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from fedsharc.client.site import Site
from fedsharc.core.garbage import keep_freed_memory
from fedsharc.core.records import Arrays
from fedsharc.data.split import Rows
from fedsharc.shared.messages.question import Question

Handler = TypeVar("Handler", bound=Callable[..., Arrays])
_HANDLERS: dict[type[Question], Callable[..., Arrays]] = {}


def handles(*kinds: type[Question]) -> Callable[[Handler], Handler]:
    """Registers a function of the site and the question; for a `Release`, also of the rows that it may read."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def handler_for(kind: type[Question]) -> Callable[..., Arrays]:
    """Its file is imported only now, so that a site that grows trees never loads PyTorch."""
    import_module(f"{__name__}.{kind.__module__.rpartition('.')[2]}")
    return _HANDLERS[kind]


def handle(site: Site, question: Question, *rows: Rows) -> Arrays:
    handler = handler_for(type(question))
    keep_freed_memory()
    if torch := sys.modules.get("torch"):
        # OpenMP counts threads for each calling thread, and an engine may call from a new one.
        torch.set_num_threads(site.hardware.threads)
    return handler(site, question, *rows)
