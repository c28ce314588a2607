"""The own code that a run's settings name."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from fedsharc.core import own_code
from fedsharc.shared.settings import Settings


def with_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With a name in place of each object or path that is given as a model, a selector or a strategy."""

    def name(noun: str, part: Any) -> Any:
        if noun == "from_run" and part:
            return fspath(getattr(part, "path", part))  # a finished run, or its folder
        if noun not in own_code.PARTS or part is None or isinstance(part, str | int | float):
            return part
        return fspath(part) if isinstance(part, PathLike) else own_code.adopt(part, noun)

    return {noun: name(noun, part) for noun, part in settings.items()}


def own_parts(settings: Settings) -> dict[str, str]:
    """Setting -> its file or object."""
    return {noun: name for noun in own_code.PARTS if own_code.is_own(name := getattr(settings, noun))}


def offer_files(settings: Settings, afresh: bool = False) -> None:
    """In each process of a simulation. `afresh` runs the files again, as at the start of a run."""
    for name in own_parts(settings).values():
        if not own_code.is_object(name):
            own_code.offer(name, afresh) if afresh else own_code.identity_of(name)
