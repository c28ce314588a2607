"""The files that a user's own code rests on, so that a study runs it again when one of them changes."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import invalidate_caches
from importlib.util import find_spec, source_from_cache
from pathlib import Path

from fedsharc.core.object_digests import is_users
from fedsharc.core.own_code import offer, own_part

_listeners: list[set[str]] = []


def fingerprint_code(name: str) -> str:
    """Of the file, the modules that it imports anywhere, and the files that it reads as it loads.

    The user's modules among them are forgotten, so that the runs import them as they are now.
    """
    if not name.endswith(".py"):
        return ""
    _listen()
    invalidate_caches()
    _listeners.append(opened := set[str]())
    try:
        own_part(offer(name, afresh=True), "")
    finally:
        _listeners.pop()
    files = {file for file in map(_source, opened) if file.is_file() and is_users(file)}
    unread = [file for file in files if file.suffix == ".py"]
    while unread:
        imported = set(_imports(unread.pop())) - files
        files |= imported
        unread += [file for file in imported if file.suffix == ".py" and is_users(file)]
    for module in _names_of(set(filter(is_users, files))):
        del sys.modules[module]
    offer(name, afresh=True)
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in sorted(files))).hexdigest()


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if _listeners and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                _listeners[-1].add(os.fsdecode(path))

    sys.addaudithook(hear)


def _source(path: str) -> Path:
    with suppress(ValueError):
        path = source_from_cache(path)
    return Path(path).resolve()


def _names_of(files: set[Path]) -> list[str]:
    loaded = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    stems = {file.name for file in files}
    return [
        name
        for name, file in loaded.items()
        if name != "__main__" and file and Path(file).name in stems and Path(file).resolve() in files
    ]


def _imports(file: Path) -> Iterator[Path]:
    """Those inside functions too, which loading the file does not reach."""
    names = set[str]()
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level:
                yield from file.parents[node.level - 1].rglob("*.py")
            elif isinstance(node, ast.ImportFrom):
                names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    for name in names | {name.partition(".")[0] for name in names}:
        with suppress(ImportError, ValueError, AttributeError):
            if (spec := find_spec(name)) and spec.has_location and Path(str(spec.origin)).is_file():
                yield Path(str(spec.origin)).resolve()
