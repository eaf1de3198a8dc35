"""Identifies the code of a method and of the plugins that a run uses.

The core is left out: a change to it that moves scores raises the protocol instead. Comments,
docstrings and formatting don't count.
"""

import ast
import inspect
import site
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from types import CodeType
from typing import Any

from czsl_bench.registry import Entry
from czsl_bench.runtime.files import hash_file, hash_json

_PACKAGE = "czsl_bench"
_BUILT_IN_METHODS = f"{_PACKAGE}.methods"


def code_hash(method_class: type, plugins: Iterable[Entry] = ()) -> str:
    """Hash a method's own code, what it uses of the built-in methods, and whole plugins."""
    outside = [entry for entry in plugins if not entry.is_built_in]
    paths = {path for entry in outside for path in _distributed_files(entry.package)}
    modules = {cls.__module__ for cls in method_class.__mro__ if hasattr(cls, "prepare")}
    for module in modules | {entry.module for entry in outside if entry.module}:
        paths |= _sources(module)
    # A class that was typed into a notebook has no file.
    typed_in = [cls for cls in method_class.__mro__ if cls.__module__ == "__main__"]
    bytecode = [] if _file_of("__main__") else [_bytecode(cls, set()) for cls in typed_in]
    return hash_json([sorted(_read(path)[0] for path in paths), bytecode])


def _distributed_files(package: str | None) -> Iterator[Path]:
    """Yield what pip installed. An editable install lists no sources; `_sources` finds those."""
    try:
        listed = files(package) if package else None
    except PackageNotFoundError:
        return
    for file in listed or ():
        is_about_install = (
            file.parts[0].endswith(("-info", ".pth", "..")) or "editable" in file.name
        )
        if not is_about_install and _is_source(path := Path(str(file.locate()))):
            yield path


def _sources(module: str) -> set[Path]:
    """Return a module's files, and those of the modules beside it that it imports, in turn."""
    own = _file_of(module)
    if own is None:
        return set()
    root = own.parents[module.count(".") + (own.name == "__init__.py")]
    found: set[Path] = set()
    pending = {own} if module == "__main__" else set(_files_named(module, root))
    may_hold_others = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    while pending:
        found.add(path := pending.pop())
        for name in _read(path)[1]:
            if name.startswith(_BUILT_IN_METHODS) or not may_hold_others:
                pending |= set(_files_named(name, root)) - found
    return found


def _files_named(module: str, root: Path) -> Iterator[Path]:
    """Yield the file of a built-in method's module, or all of another module's top package."""
    top = module.partition(".")[0]
    if top == _PACKAGE:
        path = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
        if module.startswith(_BUILT_IN_METHODS) and path.is_file():
            yield path
    elif (root / f"{top}.py").is_file():
        yield root / f"{top}.py"
    elif (root / top / "__init__.py").is_file():
        yield from filter(_is_source, (root / top).rglob("*"))
    else:  # a folder that is no package may hold anything, such as data or results
        yield from (root / top).rglob("*.py") if top in sys.modules else ()


def _file_of(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__file__", None)
    return Path(name).absolute() if name and Path(name).is_file() else None


def _is_source(path: Path) -> bool:
    return path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")


def _read(path: Path) -> tuple[str, frozenset[str]]:
    """Return a file's hash, and the modules that it imports."""
    status = path.stat()
    return _remembered(path, status.st_size, status.st_mtime_ns)


@cache
def _remembered(path: Path, size: int, modified: int) -> tuple[str, frozenset[str]]:
    if path.suffix != ".py":
        return hash_file(path), frozenset()
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return hash_file(path), frozenset()
    imported: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return hash_json(ast.unparse(tree)), frozenset(imported)


def _bytecode(value: object, described: set[int]) -> str:
    """Describe a class or function of a notebook, with those of its others that it refers to."""
    if isinstance(value, str | int | float | tuple):
        return repr(value)
    if id(value) in described:
        return ""
    described.add(id(value))
    if isinstance(value, CodeType):
        used = [getattr(sys.modules["__main__"], name, None) for name in value.co_names]
        parts = [*value.co_consts, *filter(callable, used)]
        return repr([value.co_code, value.co_names, [_bytecode(each, described) for each in parts]])
    if getattr(value, "__module__", None) != "__main__":
        return ""
    if isinstance(value, type):
        return repr([(name, _bytecode(each, described)) for name, each in vars(value).items()])
    function: Any = inspect.unwrap(value)  # type: ignore[arg-type]
    parts = [getattr(function, "__code__", None), *(getattr(function, "__defaults__", None) or ())]
    return repr([_bytecode(each, described) for each in parts])
