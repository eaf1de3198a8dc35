"""Loads plain data that `torch.save` wrote, without running code from the file.

`torch.load` with `weights_only` can't read pickle protocols above 3, and takes a second for a
benchmark's records. This restricts the standard unpickler, as the documentation of `pickle` shows.
"""

import io
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

from czsl_bench.data.text import read_bytes, require_size

_OLD_FORMAT_MARK = 0x1950A86A20F9469CFC6C  # the first pickle of a file from before torch 1.6

# What rebuilds Python's containers, and NumPy's strings, numbers and arrays in NumPy 1 and 2.
_ALLOWED = {
    "collections.OrderedDict",
    "_codecs.encode",
    *(f"{module}.{name}" for module in ("builtins", "__builtin__") for name in ("set", "bytes")),
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray.scalar", "multiarray._reconstruct", "numeric._frombuffer")
    ),
}


class _Unread:
    """Stands in for a tensor, such as a record's bounding box."""

    def __init__(self, *args: Any) -> None:
        pass


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "torch":
            return _Unread
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return super().find_class(module, name)

    def persistent_load(self, storage: Any) -> None:
        return None


def load_plain(path: Path) -> Any:
    """Return the file's object. Python 2 pickled text and bytes alike, so its strings are bytes."""
    content = read_bytes(path)
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            [member] = [info for info in archive.infolist() if info.filename.endswith("/data.pkl")]
            require_size(path, member.file_size)
            content = archive.read(member)
    stream = io.BufferedReader(io.BytesIO(content))

    def load_next() -> Any:
        with warnings.catch_warnings(action="ignore"):  # about NumPy's old module names
            return _PlainUnpickler(stream, encoding="bytes").load()

    first = load_next()
    if first != _OLD_FORMAT_MARK:
        return first
    _version, _system, saved = load_next(), load_next(), load_next()
    return saved
