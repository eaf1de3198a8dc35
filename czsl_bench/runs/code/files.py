"""Reads a source file as this process runs it. Comments, docstrings and formatting don't count."""

import ast
import logging
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from czsl_bench.errors import PluginError
from czsl_bench.runtime.files import hash_file, hash_json

log = logging.getLogger("czsl_bench")

_COPIED = (".py", ".yaml", ".yml")  # other files may be large, as weights are


@dataclass(frozen=True)
class SourceFile:
    name: str  # its path below the folder that it is imported from
    hash: str
    tree_hash: str = ""  # of a built-in file; unlike `hash`, the same in every version of Python
    imports: frozenset[str] = frozenset()
    content: bytes | None = None  # if a run keeps a copy


# Each imported module's file as it was first read, with the module's code at that time.
_imported: dict[Path, tuple[list[Any], SourceFile]] = {}


def read_file(path: Path, root: Path) -> SourceFile:
    """Return the file on disk or, if an earlier state of it is imported, that state."""
    status, name = path.stat(), path.relative_to(root)
    on_disk = _read(path, name, status.st_size, status.st_mtime_ns)
    module = _module_of(path, name)
    if module is None:
        return on_disk
    if path not in _imported and _is_edited_since_import(module, path):
        raise PluginError(
            f"{path} was edited after Python imported it, so the code that would run is unknown. "
            "Restart Python, or reload the module."
        )
    if path not in _imported or not _are_same(_imported[path][0], _loaded_code(module)):
        _imported[path] = _loaded_code(module), on_disk
    running = _imported[path][1]
    if running.hash != on_disk.hash:
        log.warning(
            "%s was edited after Python imported it, so its earlier code runs. "
            "Restart Python, or reload the module, to run the edit.",
            path,
        )
    return running


def require_current_class(cls: type) -> None:
    """Refuse a class from before its module was reloaded: the file no longer describes it."""
    current = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None)
    if cls.__module__ == "__main__" or not isinstance(current, type) or current in cls.__mro__:
        return
    if _definition(current) != _definition(cls):
        raise PluginError(
            f"This {cls.__name__} is from before {cls.__module__} was reloaded. Import it again, "
            f"as with `from {cls.__module__} import {cls.__name__}`."
        )


def _definition(cls: type) -> dict[str, Any]:
    """IPython's autoreload gives an earlier class the new code and values."""
    members = {name: getattr(each, "__code__", each) for name, each in vars(cls).items()}
    return {k: v for k, v in members.items() if isinstance(v, CodeType | str | int | float)}


def _module_of(path: Path, name: Path) -> ModuleType | None:
    dotted = ".".join(name.with_suffix("").parts).removesuffix(".__init__")
    for each in (dotted, "__main__"):
        module = sys.modules.get(each)
        if (file := getattr(module, "__file__", None)) and Path(file).absolute() == path:
            return module
    return None


def _loaded_code(module: ModuleType) -> list[Any]:
    """Return objects that a reload replaces. IPython's autoreload may replace the code alone."""
    if module.__name__ == "__main__":  # a script goes on defining things; %run compiles it anew
        return [module, _running_script(module)]
    members = list(vars(module).values())
    members += [each for cls in members if isinstance(cls, type) for each in vars(cls).values()]
    functions = (each for each in members if isinstance(each, FunctionType))
    return [module, module.__spec__, *(function.__code__ for function in functions)]


def _running_script(module: ModuleType) -> CodeType | None:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    codes = (frame.f_code for frame, _ in frames if frame.f_globals is vars(module))
    return next((code for code in codes if code.co_name == "<module>"), None)


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _is_edited_since_import(module: ModuleType, path: Path) -> bool:
    # `python FILE` gives a script this loader. An editor's console may compile it otherwise.
    if module.__spec__ is None and isinstance(module.__loader__, SourceFileLoader):
        running = _running_script(module)
        try:
            return running not in (None, module.__loader__.source_to_code(path.read_bytes(), path))
        except SyntaxError:
            return True
    compiled, edited = Path(getattr(module, "__cached__", None) or path), path.stat().st_mtime
    is_newer = compiled.exists() and compiled.stat().st_mtime < edited
    return is_newer and not sys.dont_write_bytecode and edited > psutil.Process().create_time()


@cache
def _read(path: Path, name: Path, size: int, modified: int) -> SourceFile:
    content = path.read_bytes() if path.suffix in _COPIED else None
    if content is not None and path.suffix == ".py":
        with suppress(SyntaxError, ValueError, ImportError):  # it then counts as any other file
            return _python_file(name, content)
    return SourceFile(name.as_posix(), hash_file(path), content=content)


def _python_file(name: Path, content: bytes) -> SourceFile:
    tree, package = ast.parse(content), ".".join(name.parent.parts)
    imported: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            imported |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    tree_hash = hash_json(_plain(tree)) if name.parts[0] == "czsl_bench" else ""
    return SourceFile(
        name.as_posix(), hash_json(ast.unparse(tree)), tree_hash, frozenset(imported), content
    )


def _plain(node: Any) -> Any:
    """Return a syntax tree as plain data, without the empty fields that new versions add."""
    if isinstance(node, list):
        return [_plain(each) for each in node]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {key: _plain(value) for key, value in ast.iter_fields(node) if value not in (None, [])}
    return [type(node).__name__, fields]
