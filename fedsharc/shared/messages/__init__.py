"""Everything that can leave a site. The handler of a question is in the file of the same name in `client/handlers/`.

A site answers a `Question` with the int64 arrays that its `reply` lists, and the coordinator uses only their totals.
Every site answers for every class, with zeros where it has none. The exceptions are `Disclosure`s, whose replies the
coordinator reads one by one; `SiteInfo`; and `Inquiry`s, whose replies hold keys or a site's state. In place of a
reply, a site may send a fixed sentence. In a private run, the only questions about rows are the `Release`s.

"Classes" are all those of the task; a model's classes are those that have training rows somewhere.
"""

import pkgutil
from importlib import import_module

from fedsharc.shared.messages.question import Question


def all_questions() -> set[type[Question]]:
    """Those that the files here define."""
    modules = [import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)]
    kinds = {found for module in modules for found in vars(module).values() if isinstance(found, type)}
    return {kind for kind in kinds if issubclass(kind, Question) and hasattr(kind, "message_type")}
