"""Identifies the code of a method and of a plugin backbone.

The core is left out: a change to it that moves scores raises the protocol instead. Likewise a
built-in method counts by its `version`, as long as its files are those in `released.json`.
"""

import json
import re
import site
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, distribution, distributions
from pathlib import Path
from typing import Any

from czsl_bench.records import RELEASED, earlier_code
from czsl_bench.registry import Entry
from czsl_bench.runs.code.files import SourceFile, read_file, require_current_class
from czsl_bench.runs.code.typed import Notebook, captured_values
from czsl_bench.runtime.files import hash_json

_RELEASED_FILE = Path(__file__).with_name("released.json")
_ROOT = Path(__file__).parents[3]
_BUILT_IN = "czsl_bench.methods"
# What editors, Python and runs leave among a package's files.
_NO_SOURCE = re.compile(r"(^|/)(\.|__pycache__/|\w+-seed\d+/)|(~|\.(pyc|log|out|ipynb))$")


@dataclass(frozen=True)
class Code:
    hash: str  # under which runs are kept: RELEASED, `digest`, or that of the same earlier code
    digest: str
    files: tuple[SourceFile, ...]  # all but the built-in ones that are as released
    read_at: str
    is_declared_same: bool = False  # by --same-code


def read_code(method: type, plugins: Iterable[Entry] = (), out: Path | None = None) -> Code:
    """Read a method's code, and all of the plugins' that it runs with. `out` holds no code."""
    outside = [entry for entry in plugins if not entry.is_built_in]
    classes: list[Any] = [cls for cls in method.__mro__ if hasattr(cls, "prepare")]
    own_classes = [cls for cls in classes if not cls.__module__.startswith("czsl_bench.")]
    for cls in own_classes:
        require_current_class(cls)
    modules = {cls.__module__ for cls in own_classes}
    modules |= {entry.module for entry in outside if entry.module}
    typed, typed_uses = _typed_code(own_classes)

    found = dict(each for entry in outside for each in _distributed_files(entry.package))
    for module in modules | typed_uses:
        found |= _files_beside(module)
    own = [read_file(path, root) for path, root in found.items() if not _lies_in(out, path, root)]

    bases = {base.__module__ for cls in own_classes for base in cls.__bases__}
    used = {method.__module__, *bases, *(name for file in own for name in file.imports)}
    edited = [file for file in _built_in_files(used | typed_uses) if not _is_released(file)]
    raised = [
        f"version {cls.version}" for cls in classes if cls not in own_classes and cls.version > 1
    ]
    hashes = [file.hash for file in own + edited] + _first_hashes(used) + raised
    digest = hash_json([sorted(hashes), typed])
    is_released = not (own_classes or own or edited)
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    return Code(RELEASED if is_released else digest, digest, (*own, *edited), now)


def _typed_code(classes: list[type]) -> tuple[list[str], set[str]]:
    """Describe what the classes' files don't, and name the user's modules that this refers to."""
    described = [value for cls in classes for value in captured_values(cls)]
    used: set[str] = set()
    for cls in classes:
        if cls.__module__ == "__main__" and not _file_of("__main__"):
            described.append((notebook := Notebook()).describe(cls))
            used |= notebook.modules
    return described, {name for name in used if name.startswith(_BUILT_IN) or _is_users(name)}


def _built_in_files(modules: Iterable[str]) -> list[SourceFile]:
    """Return the files of the built-in methods among `modules`, and of those that they import."""
    found: dict[Path, SourceFile] = {}
    pending = list(modules)
    while pending:
        if (name := pending.pop()).startswith(_BUILT_IN):
            stem = _ROOT.joinpath(*name.split("."))
            for path in {stem.with_suffix(".py"), stem / "__init__.py"} - found.keys():
                if path.is_file():
                    found[path] = read_file(path, _ROOT)
                    pending += found[path].imports
    return list(found.values())


@cache
def _released() -> dict[str, str]:
    return json.loads(_RELEASED_FILE.read_bytes())


def _is_released(file: SourceFile) -> bool:
    return _released().get(file.name) == file.tree_hash


def _first_hashes(modules: set[str]) -> list[str]:
    """Built-in files count as they were in b0d360e, so that its plugins keep their hashes."""
    known = earlier_code()["modules"]
    reached = {each for name in modules & known.keys() for each in known[name]["reaches"]}
    return [known[name]["hash"] for name in reached]


def _distributed_files(package: str | None) -> Iterator[tuple[Path, Path]]:
    """Yield what pip installed, with its root. An editable install lists no sources."""
    try:
        installed = distribution(package) if package else None
    except PackageNotFoundError:
        return
    for file in (installed and installed.files) or ():
        is_about_install = file.parts[0].endswith(("-info", ".pth")) or "editable" in file.name
        path = Path(str(file.locate())).absolute()
        if not is_about_install and not _NO_SOURCE.search(str(file)) and path.is_file():
            yield path, path.parents[len(file.parts) - 1]


def _files_beside(module: str) -> dict[Path, Path]:
    """Return a module's files, and those of the user's modules beside it that it imports."""
    own, root = _file_of(module), _root_of(module)
    if own is None or root is None or module.startswith("czsl_bench."):
        return {}
    top = module.partition(".")[0]
    pending = {own} if module == "__main__" else set(_package_files(top, root))
    found: dict[Path, Path] = {}
    followed = {top, "czsl_bench", *_libraries_in(root, top)}
    while pending:
        found[path := pending.pop()] = root
        imported = {name.partition(".")[0] for name in read_file(path, root).imports}
        for name in imported - followed if not _is_site(root) else ():
            followed.add(name)
            pending |= set(_package_files(name, root)) - found.keys()
    return found


def _package_files(top: str, root: Path) -> list[Path]:
    if (root / f"{top}.py").is_file():
        return [root / f"{top}.py"]
    if (root / top / "__init__.py").is_file():
        paths = (root / top).rglob("*")
    elif top in sys.modules:  # a folder that is no package may hold anything, such as data
        paths = (root / top).rglob("*.py")
    else:
        return []
    named = ((path.relative_to(root).as_posix(), path) for path in paths)
    return [path for name, path in named if not _NO_SOURCE.search(name) and path.is_file()]


@cache
def _libraries_in(root: Path, own: str) -> frozenset[str]:
    """Name the packages of the other distributions in a folder, as `pip --target` leaves them."""
    names: set[str] = set()
    for each in distributions(path=[str(root)]) if not _is_site(root) else ():
        listed = (each.read_text("top_level.txt") or "").split()
        provided = set(listed or (file.parts[0].removesuffix(".py") for file in each.files or ()))
        names |= set() if own in provided or _is_checkout(each) else provided
    return frozenset(names)


def _is_checkout(installed: Distribution) -> bool:
    """An editable install leaves its metadata, with a list of sources, beside the user's code."""
    is_installed = installed.read_text("RECORD") or installed.read_text("installed-files.txt")
    return not is_installed and installed.read_text("SOURCES.txt") is not None


def _is_users(module: str) -> bool:
    root, top = _root_of(module), module.partition(".")[0]
    if root is None or _is_site(root) or top in ("czsl_bench", *sys.stdlib_module_names):
        return False
    return root == Path.cwd() and top not in _libraries_in(root, "")


def _is_site(root: Path) -> bool:
    return str(root) in (*site.getsitepackages(), site.getusersitepackages())


def _lies_in(out: Path | None, path: Path, root: Path) -> bool:
    """Say whether a file is in a results folder that lies inside a package."""
    inner = out and out.absolute()
    return bool(inner and path.suffix != ".py" and root in inner.parents and inner in path.parents)


def _file_of(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__file__", None)
    return Path(name).absolute() if name and Path(name).is_file() else None


def _root_of(module: str) -> Path | None:
    """Return the folder that a module is imported from."""
    file = _file_of(module)
    return file.parents[module.count(".") + (file.name == "__init__.py")] if file else None
