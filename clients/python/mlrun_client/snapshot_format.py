"""The one form in which code is stored: a .tar.gz that depends only on the files in it."""

import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

MOST_MEMBERS = 100_000
CHUNK_BYTES = 1 << 20

# The start of 2000. Zip files, and so Python wheels, cannot hold a time before 1980.
_TIME = 946_684_800


def directory(name: str) -> bytes:
    return _header(name, tarfile.DIRTYPE, 0o755)


def link(name: str, target: str) -> bytes:
    return _header(name, tarfile.SYMTYPE, 0o777, target=target)


def file(name: str, mode: int, size: int, content: IO[bytes]) -> Iterator[bytes]:
    """Raises EOFError if `content` is shorter than `size`."""
    yield _header(name, tarfile.REGTYPE, 0o755 if mode & 0o100 else 0o644, size)
    left = size
    while left:
        if not (data := content.read(min(left, CHUNK_BYTES))):
            raise EOFError(f"{name} is cut short")
        left -= len(data)
        yield data
    yield bytes(-size % tarfile.BLOCKSIZE)


def end() -> bytes:
    return bytes(2 * tarfile.BLOCKSIZE)


def gzipped(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Compress into pieces of one to two CHUNK_BYTES, and a shorter last one."""
    # Someone is waiting, and higher levels take several times as long.
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    piece = bytearray()
    for block in blocks:
        piece += compressor.compress(block)
        if len(piece) >= CHUNK_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece) + compressor.flush()


def is_safe_link(name: str, target: str) -> bool:
    """Whether a link stays inside the snapshot, whatever the other links do.

    A `..` after a name is unsafe, because that name may itself be a link.
    """
    steps = [step for step in target.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    is_relative = bool(target) and not target.startswith("/")
    return is_relative and steps[:ups] == [".."] * ups and ups <= name.count("/")


def _header(name: str, kind: bytes, mode: int, size: int = 0, target: str = "") -> bytes:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.size = kind, mode, size
    member.linkname, member.mtime = target, _TIME
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
