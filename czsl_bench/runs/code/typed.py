"""Describes code that no file fixes: a class in a notebook, or one that a function has made."""

import dis
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from czsl_bench.runtime.files import hash_json

_SCALARS = (str, int, float)
_ABOUT_A_CLASS = ("__module__", "__doc__", "__firstlineno__")


class Notebook:
    """Describes a class or function of `__main__`, with all there that it refers to."""

    def __init__(self) -> None:
        self.modules: set[str] = set()  # from which it takes anything
        self._described: dict[int, object] = {}

    def describe(self, value: Any) -> str:
        if value is not None and _is_plain(value):
            return repr(value)
        if id(value) in self._described:
            return ""
        self._described[id(value)] = value
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, property):
            return self.describe(value.fget)
        if (content := _content(value)) is not None:
            return repr([self.describe(each) for each in content])
        module = value.__name__ if isinstance(value, ModuleType) else _module_of(value)
        if module != "__main__":
            self.modules.add(module)
            return ""
        if isinstance(value, type):
            return repr([(name, self._member(name, each)) for name, each in vars(value).items()])
        return self._function(inspect.unwrap(value))

    def _member(self, name: str, value: Any) -> str:
        is_bookkeeping = name.startswith("__") and isinstance(value, dict | list | set)
        return "" if is_bookkeeping or name == "__firstlineno__" else self.describe(value)

    def _function(self, function: Any) -> str:
        defaults = getattr(function, "__defaults__", None) or ()
        parts = [self.describe(each) for each in (getattr(function, "__code__", None), *defaults)]
        keywords = getattr(function, "__kwdefaults__", None) or {}
        more = map(self.describe, [*keywords.values(), *_closure(function)])
        return repr(parts + list(filter(None, more)))

    def _code(self, code: CodeType) -> str:
        names = vars(sys.modules["__main__"])
        called = filter(callable, map(names.get, code.co_names))
        parts = [self.describe(each) for each in (*code.co_consts, *called)]
        read = (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
        data = (self.describe(names.get(name)) for name in read)
        return repr([code.co_code, code.co_names, parts + list(filter(None, data))])


def _module_of(value: Any) -> str:
    return str(getattr(value, "__module__", ""))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, _SCALARS)


def _content(value: Any) -> list[Any] | None:
    """Return what a container or an array holds, or None for anything else."""
    if isinstance(value, Tensor | np.ndarray):
        return [hash_json(repr(value.tolist()))]
    if isinstance(value, dict):
        return [each for item in value.items() for each in item]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return list(value)
    is_settings = is_dataclass(value) and not isinstance(value, type)
    if is_settings or isinstance(value, Namespace | SimpleNamespace):
        return [repr(value)]
    return None


def _closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents


def captured_values(cls: type) -> list[Any]:
    """Return the numbers and words that a class has from the call of the function that made it."""
    if "<locals>" not in cls.__qualname__:
        return []
    members = [value for name, value in vars(cls).items() if name not in _ABOUT_A_CLASS]
    captured = [each for member in members for each in _closure(member)]
    return [repr(value) for value in members + captured if isinstance(value, _SCALARS)]
