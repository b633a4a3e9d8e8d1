"""Where blobs' bytes rest: a directory, or an object store."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
# A file system commits concurrent flushes together.
_FLUSHERS = 16


class Objects(Protocol):
    """Reading a missing object raises FileNotFoundError."""

    async def put(self, files: Mapping[str, Path]) -> None:
        """Store each file durably under its key. The files may be moved."""

    def read(self, key: str, offset: int) -> AsyncGenerator[bytes, None]: ...

    async def read_small(self, keys: Sequence[str]) -> list[bytes]: ...

    async def sizes(self, keys: Sequence[str]) -> list[int | None]:
        """None for a missing object."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Missing objects are no error."""


async def in_thread(work: Callable[[], T]) -> T:
    """A cancellation waits for the work, so that clean-up never runs beside it."""
    future = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


def remove_tree(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)


class DirectoryObjects:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        missing = [each for each in (directory, *directory.parents) if not each.exists()]
        # Private, since it may lie outside the data dir.
        directory.mkdir(0o700, parents=True, exist_ok=True)
        for each in missing:
            _flush(each.parent)

    async def put(self, files: Mapping[str, Path]) -> None:
        await in_thread(lambda: self._move_in(files))

    async def read(self, key: str, offset: int) -> AsyncGenerator[bytes, None]:
        with await in_thread(lambda: (self.directory / key).open("rb", buffering=0)) as file:
            file.seek(offset)
            while data := await in_thread(lambda: file.read(CHUNK_BYTES)):
                yield data

    async def read_small(self, keys: Sequence[str]) -> list[bytes]:
        return await in_thread(lambda: [(self.directory / key).read_bytes() for key in keys])

    async def sizes(self, keys: Sequence[str]) -> list[int | None]:
        files = (self.directory / key for key in keys)
        return await in_thread(
            lambda: [each.stat().st_size if each.exists() else None for each in files]
        )

    async def delete(self, keys: Sequence[str]) -> None:
        def unlink() -> None:
            for key in keys:
                (self.directory / key).unlink(missing_ok=True)

        await in_thread(unlink)

    def _move_in(self, files: Mapping[str, Path]) -> None:
        targets = [self.directory / key for key in files]
        folders = {target.parent for target in targets}
        for folder in folders:
            folder.mkdir(exist_ok=True)
        for file, target in zip(files.values(), targets, strict=True):
            # A shared volume is another file system, where this copies.
            shutil.move(file, target, shutil.copyfile)
        with ThreadPoolExecutor(_FLUSHERS) as pool:
            list(pool.map(_flush, [*targets, *folders, self.directory]))


def _flush(path: Path) -> None:
    # On macOS this leaves data in the drive's cache, which the index's next commit empties.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
