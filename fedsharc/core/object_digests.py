"""A digest of a user's object that is the same in every process, and changes with any of their code that it uses."""

import hashlib
import io
import pickle
import secrets
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_NOT_THE_USERS = (*_LIBRARIES, Path(__file__).resolve().parents[1], Path("/proc"), Path("/sys"))


def is_users(file: Path) -> bool:
    return not any(map(file.resolve().is_relative_to, _NOT_THE_USERS))


def digest_of(part: object) -> str:
    """Random for an object that cannot be described, so that no earlier result is taken for its own."""
    try:
        return hashlib.sha256(_described(part, {})).hexdigest()
    except Exception:
        return secrets.token_hex()


def _described(value: object, seen: dict[int, object]) -> bytes:
    """These bytes are only hashed, and never unpickled."""

    class Describer(pickle.Pickler):
        def persistent_id(self, each: Any) -> str | None:
            if isinstance(each, ModuleType | FunctionType | type):
                if id(each) in seen or not _is_of_users_module(each):
                    return f"{getattr(each, '__module__', '')} {each.__name__}"
                seen[id(each)] = each
            contents = _contents(each)
            return None if contents is None else hashlib.sha256(_described(contents, seen)).hexdigest()

    describer = Describer(file := io.BytesIO())
    describer.fast = True  # else equal strings would be written differently if they are one object
    describer.dump(value)
    return file.getvalue()


def _is_of_users_module(each: Any) -> bool:
    module = each if isinstance(each, ModuleType) else sys.modules.get(each.__module__ or "")
    file = getattr(module, "__file__", None)
    return is_users(Path(file)) if file else module is None or module.__name__ == "__main__"


def _contents(each: Any) -> object:
    """What stands for a thing that pickle would give by name, in no fixed order, or not at all. None for the rest."""
    if isinstance(each, ModuleType | type):
        own = {
            name: value for name, value in vars(each).items() if callable(value) or not name.startswith(("__", "_abc"))
        }
        return sorted(own.items()), getattr(each, "__bases__", ())
    if isinstance(each, FunctionType):
        used = {name: each.__globals__[name] for name in sorted(_names(each.__code__)) if name in each.__globals__}
        cells = [cell.cell_contents for cell in each.__closure__ or ()]
        return each.__code__, each.__defaults__, each.__kwdefaults__, cells, used
    if isinstance(each, CodeType):
        return each.co_code, each.co_consts, each.co_names
    if isinstance(each, staticmethod | classmethod | property):
        return [each.fget if isinstance(each, property) else each.__func__]
    if isinstance(each, set | frozenset):
        return sorted(map(repr, each))
    return [each.detach().cpu().double().numpy()] if hasattr(type(each), "detach") and hasattr(each, "cpu") else None


def _names(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))
