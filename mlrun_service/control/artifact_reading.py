"""Streams a run's files: large ones in parts, and small ones many to a message."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Iterator, Sequence

from mlrun_api.v1 import artifacts_pb2 as pb
from mlrun_service.control.artifacts import no_such_artifact
from mlrun_service.control.blobs import BlobStore
from mlrun_service.runs.artifact_rules import parse_selection
from mlrun_service.runs.errors import Aborted, DataLoss, InvalidArgument, ServiceError, quoted
from mlrun_service.runs.names import RunName
from mlrun_service.store.artifacts import ArtifactStore, StoredFile
from mlrun_service.store.objects import CHUNK_BYTES
from mlrun_service.store.runs import RunStore

_PAGE_FILES = 500


class ArtifactReading:
    def __init__(self, runs: RunStore, store: ArtifactStore, blobs: BlobStore) -> None:
        self._runs = runs
        self._store = store
        self._blobs = blobs

    async def stream(
        self, request: pb.DownloadArtifactsRequest
    ) -> AsyncGenerator[pb.DownloadArtifactsResponse, None]:
        name, path = RunName.parse(request.run, "run"), parse_selection(request.path)
        if request.resume_offset < 0:
            raise InvalidArgument("resume_offset", "it is negative.")
        uid = (await self._runs.get(name)).uid
        count, total = await self._store.totals(uid, path)
        if not count:
            raise no_such_artifact(name, path)
        start = request.resume_path
        offset = request.resume_offset if request.HasField("resume_offset") else None
        if start and offset is None:
            start = _after(start)
        while files := await self._store.page(uid, path, start, _PAGE_FILES):
            if offset and (files[0].path != start or files[0].size < offset):
                raise _changed(start)
            for group in _groups(files):
                try:
                    async with contextlib.aclosing(self._read(group, offset or 0)) as messages:
                        async for parts in messages:
                            yield pb.DownloadArtifactsResponse(parts=parts, total_bytes=total)
                except FileNotFoundError:
                    raise await self._why_missing(group) from None
                offset = None
            start = _after(files[-1].path)
        # Or a download would end with OK although files went before their turn came.
        if offset or (await self._store.totals(uid, path))[0] < count:
            raise _changed(path or name.id)

    async def _read(
        self, files: Sequence[StoredFile], offset: int
    ) -> AsyncGenerator[list[pb.FilePart], None]:
        """`offset` is into the first of the files."""
        first = files[0]
        objects = self._blobs.objects(first.blob.place)
        if first.size > CHUNK_BYTES:
            async with contextlib.aclosing(objects.read(first.blob.key, offset)) as chunks:
                async for data in chunks:
                    yield [pb.FilePart(path=first.path, data=data)]
            yield [pb.FilePart(path=first.path, sha256=first.blob.digest)]
            return
        contents = await objects.read_small([each.blob.key for each in files])
        contents[0] = contents[0][offset:]
        yield [
            pb.FilePart(path=file.path, data=data, sha256=file.blob.digest)
            for file, data in zip(files, contents, strict=True)
        ]

    async def _why_missing(self, files: Sequence[StoredFile]) -> ServiceError:
        for file in files:
            if await self._blobs.index.find(file.blob.digest) != file.blob:
                return _changed(file.path)
        which = quoted(files[0].path) + (" or a file after it" if files[1:] else "")
        return DataLoss(f"The blob store has lost {which}.", reason="BLOB_LOST")


def _groups(files: Sequence[StoredFile]) -> Iterator[list[StoredFile]]:
    """Files that fit in one message together, or one that does not."""
    for _, neighbours in itertools.groupby(files, lambda file: file.blob.place):
        group: list[StoredFile] = []
        size = 0
        for file in neighbours:
            if group and size + file.size > CHUNK_BYTES:
                yield group
                group, size = [], 0
            group.append(file)
            size += file.size
        yield group


def _after(path: str) -> str:
    """No path has a control character, so none lies between."""
    return path + "\x01"


def _changed(path: str) -> Aborted:
    return Aborted(f"{quoted(path)} changed during the download. Start again.")
