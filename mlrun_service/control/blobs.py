"""One content-addressed store for snapshots and artifacts."""

import asyncio
import contextlib
import errno
import functools
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from mlrun_service.runs.errors import Aborted, DataLoss, ResourceExhausted
from mlrun_service.store.blobs import Blob, BlobIndex
from mlrun_service.store.objects import DirectoryObjects, Objects, in_thread, remove_tree
from mlrun_service.store.wakeups import wait_and_clear

_log = logging.getLogger(__name__)

_DATA_DIR = ""
_CLOUD_SCHEMES = ("s3://", "gs://", "az://")
# What a crashed upload wrote is deleted after this long, so a live one must end well before.
_HOLD_SECONDS = 24 * 3600
_UPLOAD_SECONDS = 23 * 3600
_COLLECT_EVERY_SECONDS = 300
_CALLER_PATIENCE_SECONDS = 10
_CACHE_SECONDS = 6 * 3600


class Draft:
    """Content on its way into the store. Its methods block."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.size = 0
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def append(self, data: bytes) -> None:
        with self.file.open("ab") as stream:
            stream.write(data)
        self._hash.update(data)
        self.size += len(data)

    def verify(self, sha256: str, what: str) -> None:
        if sha256 and sha256.lower() != self.digest:
            raise DataLoss(
                f"{what} does not match its sha256, and nothing was stored. Upload it again.",
                reason="CHECKSUM_MISMATCH",
            )


class Upload:
    """Holds the blobs that it stores until it ends. By then something else must name them."""

    def __init__(self, blobs: "BlobStore", scratch: Path) -> None:
        self.id = os.urandom(8).hex()
        self.scratch = scratch
        self._blobs = blobs
        self._until = int(time.time()) + _HOLD_SECONDS
        self._held: set[str] = set()
        self._drafts = 0

    def draft(self) -> Draft:
        self._drafts += 1
        return Draft(self.scratch / f"draft-{self._drafts}")

    async def store(self, drafts: Sequence[Draft]) -> None:
        if new := {each.digest: each for each in drafts if each.digest not in self._held}:
            self._held.update(new)
            index, place = self._blobs.index, self._blobs.place
            known = await index.hold(self.id, list(new), place, self._until)
            await self._repair(known, new)
            if unknown := list(new.keys() - {each.digest for each in known}):
                files = {Blob(each, self.id, place).key: new[each].file for each in unknown}
                await self._blobs.objects(place).put(files)
                await index.adopt(self.id, unknown)
        await in_thread(lambda: _unlink([each.file for each in drafts]))
        if time.time() > self._until - _HOLD_SECONDS + _UPLOAD_SECONDS:
            raise Aborted("The upload took over 23 hours, and nothing was stored.")

    async def _repair(self, known: Sequence[Blob], drafts: Mapping[str, Draft]) -> None:
        """The index alone is no proof: someone may have emptied the bucket."""
        for place in {each.place for each in known}:
            objects = self._blobs.objects(place)
            there = {each.key: drafts[each.digest] for each in known if each.place == place}
            found = zip(there.items(), await objects.sizes(list(there)), strict=True)
            if lost := {key: draft.file for (key, draft), size in found if size != draft.size}:
                await objects.put(lost)


class BlobStore:
    def __init__(self, index: BlobIndex, directory: Path, url: str | None) -> None:
        """New blobs go to `url`, or else `directory`. Raises ValueError for a bad `url`."""
        self.index = index
        self.place = (url or _DATA_DIR).rstrip("/")
        self._local = DirectoryObjects(directory / "objects")
        self._places: dict[str, Objects] = {_DATA_DIR: self._local}
        self._scratch, self._cache = directory / "scratch", directory / "cache"
        for each in (self._scratch, self._cache):
            remove_tree(each)
            each.mkdir()
        self._collecting = asyncio.Lock()
        self._caching = asyncio.Lock()
        self._may_have_garbage = asyncio.Event()
        self.objects(self.place)

    @property
    def location(self) -> str:
        return self.place or self._local.directory.as_uri()

    def objects(self, place: str) -> Objects:
        """A blob stays where it was written, even if the operator then chooses another place."""
        if place not in self._places:
            self._places[place] = _open(place)
        return self._places[place]

    @contextlib.asynccontextmanager
    async def upload(self) -> AsyncIterator[Upload]:
        try:
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            upload = Upload(self, scratch)
            try:
                yield upload
            finally:
                await asyncio.shield(self._end(upload))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ResourceExhausted(
                "The service's disk is full, and nothing was stored. Free some space and retry.",
                reason="DISK_FULL",
            ) from error

    async def local_file(self, digest: str) -> Path:
        """The blob as a file on this machine. Raises FileNotFoundError."""
        if not (blob := await self.index.find(digest)):
            raise FileNotFoundError(digest)
        if blob.place == _DATA_DIR:
            return (self._local.directory / blob.key).resolve(strict=True)
        file = self._cache / digest
        async with self._caching:
            if not file.exists():
                await self._download(blob, file)
            file.touch()
        return file

    async def free_unused(self) -> None:
        """Collect for a few seconds, and leave the rest to the background."""
        self._may_have_garbage.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CALLER_PATIENCE_SECONDS):
                await self._collect()

    async def keep_collecting(self) -> None:
        while True:
            await self._collect()
            await in_thread(lambda: self._evict(set()))
            await wait_and_clear(self._may_have_garbage, _COLLECT_EVERY_SECONDS)

    async def _collect(self) -> None:
        """A failure or a crash at any point leaves the rest listed for the next time."""
        try:
            async with self._collecting:
                await self.index.condemn_unused()
                # The data dir sorts first, so a bucket's outage does not hold it up.
                for place in sorted(await self.index.places_with_trash()):
                    await self._empty_trash(place)
        except Exception:
            _log.exception("Could not delete unused blobs")

    async def _empty_trash(self, place: str) -> None:
        while trash := await self.index.trash(place):
            await self.objects(place).delete([each.key for each in trash])
            await self.index.mark_deleted(trash)
            await in_thread(functools.partial(self._evict, {each.digest for each in trash}))

    async def _end(self, upload: Upload) -> None:
        await in_thread(lambda: remove_tree(upload.scratch))
        await self.index.release(upload.id)
        self._may_have_garbage.set()

    async def _download(self, blob: Blob, file: Path) -> None:
        async with self.upload() as upload:
            draft = upload.draft()
            async for data in self.objects(blob.place).read(blob.key, 0):
                await in_thread(functools.partial(draft.append, data))
            if draft.digest != blob.digest:
                raise DataLoss(f"{blob.key} in {blob.place} is damaged.")
            draft.file.replace(file)

    def _evict(self, deleted: set[str]) -> None:
        for file in self._cache.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if file.name in deleted or file.stat().st_mtime < time.time() - _CACHE_SECONDS:
                    file.unlink()


def _open(url: str) -> Objects:
    if url.startswith("file:///"):
        try:
            return DirectoryObjects(Path(unquote(url.removeprefix("file://"))))
        except OSError as error:
            raise ValueError(f"cannot use {url}: {error.strerror}.") from None
    if not url.startswith(_CLOUD_SCHEMES):
        raise ValueError(
            "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIR."
        )
    try:
        from mlrun_service.store.cloud_objects import CloudObjects
    except ModuleNotFoundError:
        raise ValueError("it needs obstore. Run: pip install 'mlrun-service[cloud]'") from None
    return CloudObjects(url)


def _unlink(files: Sequence[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
