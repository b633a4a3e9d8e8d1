"""Adds, lists and removes runs' files, and keeps each run's totals true."""

import asyncio
import base64
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Sequence

from mlrun_api.v1 import artifacts_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.blobs import BlobStore, Draft, Upload
from mlrun_service.runs import artifact_rules, limits, transitions
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, NotFound, quoted
from mlrun_service.runs.names import RunName
from mlrun_service.store.artifacts import ArtifactStore, NewFile, Recount
from mlrun_service.store.objects import in_thread
from mlrun_service.store.run_batch import Record, not_found
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_BATCH_FILES = 1000
_BATCH_BYTES = 64 << 20


class Intake:
    """Gathers an upload's files, and hands their content to the blob store in batches."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.files: dict[str, NewFile] = {}
        self._drafts: list[Draft] = []
        self._bytes = 0

    def add(self, path: str, draft: Draft) -> None:
        self.files[path] = NewFile(path, draft.digest, draft.size)
        self._drafts.append(draft)
        self._bytes += draft.size

    @property
    def has_a_batch(self) -> bool:
        return len(self._drafts) >= _BATCH_FILES or self._bytes >= _BATCH_BYTES

    async def store(self) -> None:
        drafts, self._drafts, self._bytes = self._drafts, [], 0
        await self.upload.store(drafts)


class _Assembler:
    """Joins parts into files. Its methods block."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._path = ""
        self._draft: Draft | None = None

    def take(self, parts: Sequence[pb.FilePart]) -> None:
        for part in parts:
            draft = self._draft if self._draft and part.path == self._path else self._begin(part)
            draft.append(part.data)
            if part.sha256:
                draft.verify(part.sha256, quoted(part.path))
                self.end_file()

    def end_file(self) -> None:
        if self._draft:
            self._intake.add(self._path, self._draft)
        self._draft = None

    def _begin(self, part: pb.FilePart) -> Draft:
        self.end_file()
        self._path = artifact_rules.check_path("parts.path", part.path)
        if part.path in self._intake.files:
            raise InvalidArgument("parts.path", f"{quoted(part.path)} is in this upload twice.")
        if len(self._intake.files) >= artifact_rules.FILES_AT_ONCE:
            raise InvalidArgument(
                "parts", f"an upload has up to {artifact_rules.FILES_AT_ONCE:,} files. Split it."
            )
        self._draft = self._intake.upload.draft()
        return self._draft


class Artifacts:
    def __init__(self, runs: RunStore, store: ArtifactStore, blobs: BlobStore) -> None:
        self._runs = runs
        self.store = store
        self.blobs = blobs

    async def start(self) -> None:
        """Finish the changes that a crash cut short."""
        for change in await self.store.pending_recounts():
            await self._recount(change)

    async def upload(
        self, requests: AsyncIterator[pb.UploadArtifactsRequest]
    ) -> pb.UploadArtifactsResponse:
        request = await anext(requests, pb.UploadArtifactsRequest())
        name, run = await self._changeable_run(request.run)
        async with self.blobs.upload() as upload:
            intake = Intake(upload)
            assembler = _Assembler(intake)
            while True:
                await in_thread(functools.partial(assembler.take, request.parts))
                if request.complete:
                    break
                if intake.has_a_batch:
                    await intake.store()
                # gRPC also ends the requests quietly when the caller is cut off.
                if (following := await anext(requests, None)) is None:
                    raise InvalidArgument("complete", "no message set it, so nothing was stored.")
                request = following
            assembler.end_file()
            await self._check_no_clash(run, list(intake.files))
            await intake.store()
            files = list(intake.files.values())
            await self.publish(name, run.uid, files)
        _log.info("Token %r uploaded %d files to %s", CALLER.get().name, len(files), name)
        return pb.UploadArtifactsResponse(
            count=len(files), size_bytes=sum(each.size for each in files)
        )

    async def publish(
        self, name: RunName, uid: str, files: Sequence[NewFile], attempt: int = 0
    ) -> None:
        """Make stored files visible, all at once."""

        async def add() -> bool:
            change = Recount.of(name, uid)
            added = await self.store.add(change, files, attempt)
            await self._recount(change)
            return added

        if files and not await asyncio.shield(add()):
            raise not_found(name)

    async def list_page(self, request: pb.ListArtifactsRequest) -> pb.ListArtifactsResponse:
        run = await self._runs.get(RunName.parse(request.run, "run"))
        if request.page_size < 0:
            raise InvalidArgument("page_size", "it is negative. Use 0 for the default.")
        size = min(request.page_size or limits.PAGE_SIZE, limits.PAGE_SIZE)
        path, start = artifact_rules.parse_selection(request.path), _start(request, run)
        files = await self.store.page(run.uid, path, start, size + 1)
        page = pb.ListArtifactsResponse()
        for file in files[:size]:
            artifact = page.artifacts.add(
                path=file.path, size_bytes=file.size, sha256=file.blob.digest, attempt=file.attempt
            )
            artifact.create_time.seconds = file.create_time
        if len(files) > size:
            position = run.uid + files[-1].path
            page.next_page_token = base64.urlsafe_b64encode(position.encode()).decode()
        return page

    async def delete(self, request: pb.DeleteArtifactsRequest) -> int:
        name, run = await self._changeable_run(request.run)
        path = artifact_rules.check_path("path", request.path.removesuffix("/"))

        async def remove() -> int:
            change = Recount.of(name, run.uid)
            count = await self.store.remove(change, path)
            _log.info("Token %r deleted %d files at %r of %s", CALLER.get().name, count, path, name)
            await self._recount(change)
            return count

        if not (count := await asyncio.shield(remove())):
            raise no_such_artifact(name, path)
        await self.blobs.free_unused()
        return count

    async def forget(self, uid: str) -> None:
        """Free the artifacts and the snapshots that only this expunged run used."""
        await self.store.forget(uid)
        await self.blobs.index.release(uid)
        await self.blobs.free_unused()

    async def _changeable_run(self, text: str) -> tuple[RunName, Run]:
        name = RunName.parse(text, "run")
        run = await self._runs.get(name)
        transitions.check_not_deleted(run)
        return name, run

    async def _check_no_clash(self, run: Run, paths: list[str]) -> None:
        within = await in_thread(lambda: artifact_rules.directories_of(paths).intersection(paths))
        if clashes := within or await self.store.clashes(run.uid, paths):
            raise FailedPrecondition(
                f"{quoted(min(clashes))} would be both a file and a directory, and nothing was"
                " stored. Choose another path, or delete that artifact.",
                reason="PATH_CLASH",
            )

    async def _recount(self, change: Recount) -> None:
        def show(record: Record) -> None:
            artifacts = record.run.artifacts
            artifacts.count, artifacts.size_bytes = shown
            artifacts.location = self.blobs.location if artifacts.count else ""

        shown = (-1, -1)
        with contextlib.suppress(NotFound):
            # Looking again afterwards means that the last of several writers leaves the truth.
            while (totals := await self.store.totals(change.uid)) != shown:
                shown = totals
                await self._runs.change(
                    RunName.parse(change.name), show, uid=change.uid, quiet=True
                )
        await self.store.finish_recount(change)


def no_such_artifact(name: RunName, path: str) -> NotFound:
    what = f"no artifact {quoted(path)}. List them to see their paths" if path else "no artifacts"
    return NotFound(f"Run {name.id} has {what}.", reason="ARTIFACT_NOT_FOUND")


def _start(request: pb.ListArtifactsRequest, run: Run) -> str:
    if not request.page_token:
        return ""
    with contextlib.suppress(ValueError):
        position = base64.urlsafe_b64decode(request.page_token).decode()
        if position.startswith(run.uid):
            return position.removeprefix(run.uid)
    raise InvalidArgument("page_token", "it is not from a list of this run. Start without one.")
