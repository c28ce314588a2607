"""The user's own models, selectors and strategies: Python files, or objects from the same process.

Code never travels. A message names a file by its name and SHA-256, and a process runs only what its own user offered.
"""

import ast
import hashlib
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.object_digests import digest_of, is_users

PARTS = ("model", "selector", "strategy")  # the settings that may name own code, and what such a file assigns

_identities: dict[str, str] = {}  # a file's path -> its identity, as it was when the run began
_files: dict[str, Path] = {}  # by identity
_loaded: dict[str, dict[str, Any]] = {}  # identity -> what it assigns
_loading = threading.RLock()


def is_own(name: object) -> bool:
    return isinstance(name, str) and (name.endswith(".py") or is_object(name))


def is_object(name: str) -> bool:
    return name.startswith("<") and name.endswith(">")


def title_of(name: str) -> str:
    """For people, from a setting's value or an identity."""
    return name[1:].rpartition(" ")[0] if is_object(name) else Path(name).name.rsplit("#", 1)[0]


def adopt(part: object, noun: str) -> str:
    """A name for an object, which can stand in the settings. It changes with the object's code and state."""
    named = [getattr(part, field, None) for field in ("build", "loss", "local", "combine", "step")]
    functions = [each for each in named if each and not getattr(each, "__module__", "").startswith("fedsharc.")]
    named_one = (
        getattr(functions[0], "func", functions[0]) if functions else part if isinstance(part, type) else type(part)
    )
    title = getattr(named_one, "__name__", type(named_one).__name__).strip("<>")
    _loaded[name := f"<{title} {digest_of(part)[:12]}>"] = {noun: part}
    return name


def adopted(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For `take_over` in a Ray worker of the user's own."""
    return {name: _loaded[name] for name in names if is_object(name) and name in _loaded}


def take_over(objects: dict[str, dict[str, Any]]) -> None:
    _loaded.update(objects)


def offer(file: str | Path, afresh: bool = False) -> str:
    """Lets this process run the file as it is now, and returns its identity. It does not run yet."""
    path = Path(file).resolve()
    try:
        identity = f"{path.name}#{_digest(path)}"
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}). Check the path.") from error
    with _loading:
        _identities[str(path)], _files[identity] = identity, path
        if afresh:
            _loaded.pop(identity, None)
    return identity


def withdraw(identity: str) -> None:
    with _loading:
        _files.pop(identity, None)
        _loaded.pop(identity, None)


def identity_of(name: str) -> str:
    """Of a setting's value. That of a built-in part, or of an object, is its name."""
    if not name.endswith(".py"):
        return name
    identity = _identities.get(str(Path(name).resolve()), "")
    return identity if identity in _files else offer(name)


def own_part(identity: str, noun: str) -> Any:
    """What the file assigns to `noun`, or None."""
    with _loading:
        if identity not in _loaded:
            if identity not in _files:
                remedy = "Pass the object again" if is_object(identity) else "Give that very file, unchanged"
                raise InputError(f"{noun}: {identity} is not here. {remedy}.")
            _loaded[identity] = _run(_files[identity], identity)
        return _loaded[identity].get(noun)


def _run(file: Path, identity: str) -> dict[str, Any]:
    if not identity.endswith(_digest(file)):
        raise InputError(f"{file}: was changed while it was in use. Start again.")
    for name in _neighbours(file):
        for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
            origin = getattr(sys.modules[loaded], "__file__", None)
            if origin and is_users(Path(origin)):
                del sys.modules[loaded]  # it may have been edited, or be another folder's
    spec = spec_from_file_location(f"fedsharc_own_{identity[-12:]}", file)
    assert spec
    sys.modules[spec.name] = module = module_from_spec(spec)
    folder, wrote_bytecode = str(file.parent), sys.dont_write_bytecode
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True  # whose check by time and size misses a quick edit
    invalidate_caches()
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{file}: cannot be run ({type(error).__name__}: {error}). Correct the file.") from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(folder)
        sys.path += [folder] * (folder not in sys.path)  # for imports inside its functions
    return vars(module)


def _digest(file: Path) -> str:
    """Its SHA-256, continued over the neighbours that it imports."""
    digest = hashlib.sha256(file.read_bytes())
    for _, files in sorted(_neighbours(file).items()):
        for each in files:
            digest.update(hashlib.sha256(each.read_bytes()).digest())
    return digest.hexdigest()


def _neighbours(file: Path) -> dict[str, list[Path]]:
    """The modules and packages in its folder that it imports, directly or not, with their files."""
    found, unread = dict[str, list[Path]](), [file]
    while unread:
        for name in _imported_names(unread.pop()) - found.keys() - {"fedsharc", file.stem}:
            module, package = file.parent / f"{name}.py", file.parent / name
            if files := [module] if module.is_file() else sorted(package.rglob("*.py")):
                found[name] = files
                unread += files
    return found


def _imported_names(file: Path) -> set[str]:
    names = set[str]()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}
