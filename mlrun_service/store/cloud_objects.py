"""Blobs in S3, GCS or Azure. obstore reads credentials and endpoints from the environment."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import BaseError
from obstore.store import from_url

from mlrun_service.runs.errors import Unavailable
from mlrun_service.store.objects import CHUNK_BYTES

T = TypeVar("T")

_log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 16
_LARGE_FILES_AT_ONCE = 4
_PARTS_AT_ONCE = 4
_PART_BYTES = 8 << 20
_MOST_PARTS = 10_000  # S3's limit
# One request for each, because obstore limits the time that a request may take.
_RANGE_BYTES = 8 << 20


class CloudObjects:
    def __init__(self, url: str) -> None:
        """Raises ValueError."""
        self._url = url
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._large_turns = asyncio.Semaphore(_LARGE_FILES_AT_ONCE)
        try:
            # `client_options` would replace the environment's, such as AWS_ALLOW_HTTP.
            self._store = from_url(
                url,
                retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=30)},
            )
        except BaseError as error:
            raise ValueError(_first_line(error)) from None

    async def put(self, files: Mapping[str, Path]) -> None:
        with self._translated(FileNotFoundError):  # There is no such bucket.
            await self._all(self._put(key, file) for key, file in files.items())

    async def read(self, key: str, offset: int) -> AsyncGenerator[bytes, None]:
        with self._translated():
            size = (await self._store.head_async(key))["size"]
            for start in range(offset, size, _RANGE_BYTES):
                end = min(start + _RANGE_BYTES, size)
                data = memoryview(await self._store.get_range_async(key, start=start, end=end))
                for position in range(0, len(data), CHUNK_BYTES):
                    yield bytes(data[position : position + CHUNK_BYTES])

    async def read_small(self, keys: Sequence[str]) -> list[bytes]:
        return await self._all(map(self._get, keys))

    async def sizes(self, keys: Sequence[str]) -> list[int | None]:
        return await self._all(map(self._size, keys))

    async def delete(self, keys: Sequence[str]) -> None:
        await self._all(map(self._delete, keys))

    async def _put(self, key: str, file: Path) -> None:
        size = file.stat().st_size
        part = max(_PART_BYTES, size // _MOST_PARTS + 1)
        # Parts wait in memory, so only a few large files go at once.
        async with self._large_turns if size > CHUNK_BYTES else self._turns:
            await self._store.put_async(key, file, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

    async def _get(self, key: str) -> bytes:
        async with self._turns:
            return bytes(await (await self._store.get_async(key)).bytes_async())

    async def _size(self, key: str) -> int | None:
        async with self._turns:
            try:
                return (await self._store.head_async(key))["size"]
            except FileNotFoundError:
                return None

    async def _delete(self, key: str) -> None:
        async with self._turns:
            with contextlib.suppress(FileNotFoundError):
                await self._store.delete_async(key)

    async def _all(self, requests: Iterable[Awaitable[T]]) -> list[T]:
        """The first failure ends the rest."""
        tasks = [asyncio.ensure_future(each) for each in requests]
        try:
            with self._translated():
                return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    @contextlib.contextmanager
    def _translated(self, kind: type[Exception] = BaseError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            # The text can hold a signed URL or a key's id, so callers do not get it.
            _log.error("The blob store %s failed: %s", self._url, _first_line(error))
            raise Unavailable(
                f"The blob store {self._url} failed. The service's log has the cause.",
                reason="BLOB_STORE_UNAVAILABLE",
                store=self._url,
            ) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
