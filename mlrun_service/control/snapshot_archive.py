"""Checks an archive of code, and puts it in the stored form. All of this blocks.

Backends only ever unpack headers that were written here, so no difference between tar programs
can make an archive mean something other than what was checked.
"""

import contextlib
import gzip
import hashlib
import io
import tarfile
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from mlrun_client import snapshot_format
from mlrun_client.progress import format_bytes
from mlrun_service.control.blobs import Draft
from mlrun_service.runs.errors import InvalidArgument, quoted

_PATH_BYTES = 1024
_NAME_BYTES = 255
_HEADER_BYTES = 16 << 10
_GLOBAL_HEADERS = 16


def refusal(problem: str) -> InvalidArgument:
    return InvalidArgument("snapshot", problem)


def too_large(limit: int) -> InvalidArgument:
    error = refusal(f"it is over the service's --snapshot-limit of {format_bytes(limit)}.")
    error.reason = "SNAPSHOT_TOO_LARGE"
    return error


def is_in_stored_form(archive: Path, limit: int) -> bool:
    """Check a .tar.gz, and say whether it can be kept without compressing it again."""
    with _as_refusal(), gzip.open(archive) as source:
        wanted, length = hashlib.sha256(), 0
        for block in _checked_blocks(cast(IO[bytes], source), limit):
            wanted.update(block)
            length += len(block)
        source.seek(0)
        actual = hashlib.sha256()
        while length >= 0 and (data := source.read(snapshot_format.CHUNK_BYTES)):
            actual.update(data)
            length -= len(data)
        return actual.digest() == wanted.digest()


def rewrite(archive: Path, limit: int, into: Draft, *, compressed: bool) -> None:
    """Check a .tar.gz or a .tar, and write it in the stored form."""
    with _as_refusal(), gzip.open(archive) if compressed else archive.open("rb") as source:
        for piece in snapshot_format.gzipped(_checked_blocks(cast(IO[bytes], source), limit)):
            into.append(piece)


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    damage = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError)
    try:
        yield
    except damage as error:
        raise refusal(f"it is not a whole .tar.gz ({error}).") from None


class _Rationed:
    """A source that gives only what it is allowed to, as tarfile reads headers of any size."""

    def __init__(self, source: IO[bytes]) -> None:
        self.allowance = _HEADER_BYTES
        self._source = source
        self.tell = source.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise refusal("one of its headers is too long.")
        data = self._source.read(size)
        self.allowance -= len(data)
        return data

    def seek(self, position: int) -> int:
        if not 0 <= position - self.tell() <= self.allowance:
            raise refusal("one of its headers is damaged.")
        return self._source.seek(position, io.SEEK_SET)


def _checked_blocks(source: IO[bytes], limit: int) -> Iterator[bytes]:
    rationed, tree, size = _Rationed(source), _Tree(), 0
    with tarfile.open(fileobj=cast(IO[bytes], rationed), mode="r:", encoding="utf-8") as archive:
        for count, member in enumerate(archive, 1):
            if count > snapshot_format.MOST_MEMBERS:
                raise refusal(f"it has over {snapshot_format.MOST_MEMBERS:,} files.")
            if len(archive.pax_headers) > _GLOBAL_HEADERS:
                raise refusal("it has too many global headers.")
            name = tree.add(member)
            member.pax_headers = {}  # tarfile keeps every member
            if member.isreg():
                if (size := size + member.size) > limit:
                    raise too_large(limit)
                rationed.allowance = member.size
                yield from snapshot_format.file(
                    name, member.mode, member.size, cast(IO[bytes], rationed)
                )
            elif member.issym():
                yield snapshot_format.link(name, member.linkname)
            elif name:
                yield snapshot_format.directory(name)
            rationed.allowance = _HEADER_BYTES
    # tarfile takes a damaged or missing header for the end.
    if any(source.read(_HEADER_BYTES)) or source.tell() <= archive.offset:
        raise refusal("it is damaged or cut short.")
    yield snapshot_format.end()


class _Tree:
    """The members so far. None may lie beneath a link or a file."""

    def __init__(self) -> None:
        self._directories = {""}
        self._leaves: set[str] = set()
        # Folded, since some file systems take `A` and `a` for one name.
        self._folded_directories: set[str] = set()
        self._folded_links: set[str] = set()

    def add(self, member: tarfile.TarInfo) -> str:
        """Check a member, and return its plain name."""
        name = "/".join(step for step in member.name.split("/") if step not in ("", "."))
        if problem := _problem(member, name) or self._place(member, name):
            raise refusal(f"{quoted(member.name)} {problem}.")
        if len(self._directories) > snapshot_format.MOST_MEMBERS:
            raise refusal(f"it has over {snapshot_format.MOST_MEMBERS:,} directories.")
        return name

    def _place(self, member: tarfile.TarInfo, name: str) -> str:
        parent = name
        if not member.isdir():
            folded_twin = member.issym() and _fold(name) in self._folded_directories
            if name in self._leaves or name in self._directories or folded_twin:
                return "is in it twice"
            self._leaves.add(name)
            if member.issym():
                self._folded_links.add(_fold(name))
            parent = name.rpartition("/")[0]
        while parent not in self._directories:
            if parent in self._leaves or _fold(parent) in self._folded_links:
                return "lies beneath a link or a file"
            self._directories.add(parent)
            self._folded_directories.add(_fold(parent))
            parent = parent.rpartition("/")[0]
        return ""


def _problem(member: tarfile.TarInfo, name: str) -> str:
    steps = name.encode(errors="surrogateescape").split(b"/")
    target = member.linkname.encode(errors="surrogateescape")
    if member.name.startswith("/") or b".." in steps or "\0" in name + member.linkname:
        return "is not a path inside the snapshot"
    if max(len(b"/".join(steps)), len(target)) > _PATH_BYTES or max(map(len, steps)) > _NAME_BYTES:
        return "is too long a path"
    if member.islnk():
        return "is a hard link. Pack it as a file (tar --hard-dereference)"
    if member.issparse() or member.size < 0 or not (member.isreg() or member.isdir()):
        if not member.issym():
            return "is not a plain file, a directory or a symbolic link"
        if not snapshot_format.is_safe_link(name, member.linkname):
            return f"links to {quoted(member.linkname)}, which may be outside the snapshot"
    return ""


def _fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
