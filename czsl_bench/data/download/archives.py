"""Unpacks zip and tar files. Only plain files are written, and only inside the given folder."""

import errno
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from czsl_bench.data import limits
from czsl_bench.data.paths import contained
from czsl_bench.errors import DataError
from czsl_bench.runtime.files import refuse_lfs_pointer, writing_to
from czsl_bench.runtime.progress import progress

_BLOCK = 2**20
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_UNREADABLE = (*_DAMAGE, OSError, RuntimeError, ValueError)  # such as a missing file or a password


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_plain: bool  # neither a link nor a device
    open: Callable[[], Any]


class Archive:
    """An archive whose list of files has passed the limits. Messages call it `label`."""

    def __init__(self, path: Path, label: str, closing: ExitStack) -> None:
        self.label = label
        self._members: dict[PurePosixPath, _Member] = {}
        refuse_lfs_pointer(path)
        with self._reading():
            self._limit = limits.unpacked_limit(path.stat().st_size)
            size = 0
            for count, member in enumerate(self._list(path, closing), start=1):
                self._check_size(size := size + member.size, count)
                if not (name := contained(member.name)):
                    raise DataError(f"{label} holds {member.name!r}, a path outside its folder.")
                if "__MACOSX/" not in name:
                    self._members[PurePosixPath(name)] = member

    def find(self, wanted: Sequence[str]) -> PurePosixPath | None:
        """Return the topmost folder of the archive that holds all the `wanted` paths."""
        names = {f"/{name}/" for name in self._members}
        tops = [{n.partition(f"/{w}/")[0] for n in names if f"/{w}/" in n} for w in wanted]
        top = min(set.intersection(*tops), key=lambda top: (len(top), top), default=None)
        return None if top is None else PurePosixPath(top.lstrip("/"))

    def unpack(self, wanted: Sequence[str], folder: Path) -> None:
        """Put each of the `wanted` files or folders into `folder`, under its last name."""
        if (top := self.find(wanted)) is None:
            raise DataError(f"{self.label} does not hold {' and '.join(wanted)}.")
        roots = [top / path for path in wanted]
        files = {
            folder / name.relative_to(root.parent): member
            for name, member in self._members.items()
            for root in roots
            if name.is_relative_to(root)
        }
        if link := next((m.name for m in files.values() if not m.is_plain), None):
            raise DataError(f"{self.label} holds {link!r}, which is a link or a device.")
        with writing_to(folder.parent), progress("Unpacking", len(files), "file") as bar:
            if sum(member.size for member in files.values()) > shutil.disk_usage(folder).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            for path, member in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.writelines(self._content(member))
                bar.update()

    def _content(self, member: _Member) -> Iterator[bytes]:
        """A generator, so that a failure to read is never taken for a failure to write."""
        with self._reading(), member.open() as file:
            yield from iter(partial(file.read, _BLOCK), b"")

    def _list(self, path: Path, closing: ExitStack) -> Iterator[_Member]:
        # A tar file that ends with a .t7 file would also pass for a zip file.
        if tarfile.is_tarfile(path):
            yield from self._list_tar(closing.enter_context(tarfile.open(path)))  # noqa: SIM115
        elif zipfile.is_zipfile(path):
            zipped = closing.enter_context(zipfile.ZipFile(path))
            for info in zipped.infolist():
                if not info.filename.endswith(("/", "\\")):
                    plain = not stat.S_ISLNK(info.external_attr >> 16)
                    yield _Member(info.filename, info.file_size, plain, partial(zipped.open, info))
        else:
            raise DataError(f"{self.label} is cut short, or is no zip or tar archive.")

    def _list_tar(self, tar: tarfile.TarFile) -> Iterator[_Member]:
        for count, info in enumerate(tar, start=1):
            self._check_size(info.offset_data, count)  # folders and headers count too
            if not info.isdir():
                yield _Member(info.name, info.size, info.isfile(), partial(tar.extractfile, info))
        # tarfile takes a cut for the end, and stops short of the checksum that follows the end.
        stream: Any = tar.fileobj
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
        while stream.read(_BLOCK):
            self._check_size(stream.tell(), 0)

    def _check_size(self, size: int, count: int) -> None:
        if size > self._limit or count > limits.MAX_ARCHIVE_FILES:
            raise DataError(
                f"{self.label} unpacks to more than the limit for its size, {self._limit:,} bytes "
                f"in {limits.MAX_ARCHIVE_FILES:,} files."
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise DataError(f"{self.label} can't be read, and may be damaged ({error}).") from error
