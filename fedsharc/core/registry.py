"""Interchangeable parts, one to a file, so that adding a file adds a part and no list is kept by hand."""

import pkgutil
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Generic, TypeVar

from fedsharc.core.errors import InputError
from fedsharc.core.own_code import is_own

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    """The part `boruta-shap` is what `boruta_shap.py` in `package` assigns to the variable `noun`.

    A file is imported only when its part is asked for, so a run pays for no other part's libraries.
    """

    def __init__(self, package: str, noun: str) -> None:
        self._package, self._noun = package, noun

    @cached_property
    def names(self) -> list[str]:
        return [file.name.replace("_", "-") for file in pkgutil.iter_modules(import_module(self._package).__path__)]

    def check(self, name: str, *others: str) -> str:
        """Raises ValueError, unless it is a part's name, one of `others`, or the user's own code."""
        if name not in (names := (*self.names, *others)) and not is_own(name):
            raise ValueError(f"should be one of {', '.join(names)}, or a .py file, not {name!r}")
        return name

    def module(self, name: str) -> ModuleType:
        return import_module(f"{self._package}.{self.check(name).replace('-', '_')}")

    def __getitem__(self, name: str) -> Entry:
        if not hasattr(module := self.module(name), self._noun):
            raise InputError(f"{module.__file__}: assigns nothing to `{self._noun}`. End the file with that.")
        return getattr(module, self._noun)
