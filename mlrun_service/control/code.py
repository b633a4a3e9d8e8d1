"""Runs' code: uploads and git revisions become snapshots, which last as long as their runs."""

import asyncio
import functools
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from mlrun_api.v1.artifacts_pb2 import Snapshot, UploadSnapshotRequest
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import Code
from mlrun_service.backends.base import BackendUnavailable, LaunchRejected
from mlrun_service.control import snapshot_archive
from mlrun_service.control.blobs import BlobStore
from mlrun_service.control.git_fetch import GitFetcher
from mlrun_service.control.tasks import backoff_delays, cancel_all
from mlrun_service.runs import errors
from mlrun_service.runs.code_rules import is_commit_id, uses_ssh
from mlrun_service.runs.names import Parent, RunName
from mlrun_service.runs.phases import is_finished
from mlrun_service.store.objects import in_thread
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_AWAIT_FIRST_RUN_SECONDS = 24 * 3600
_AWAIT_CREATION_SECONDS = 600
_ARCHIVES_AT_ONCE = 2
_TO_BE_LAUNCHED = (Run.ACCEPTED, Run.RESTARTING)


class ResolvedCode(NamedTuple):
    snapshot: str = ""
    commit: str = ""


class CodeSource:
    def __init__(self, store: RunStore, blobs: BlobStore, git: GitFetcher) -> None:
        self._store = store
        self._blobs = blobs
        self._git = git
        self._limit = git.size_limit
        # Packing must not take every thread, which other transfers need too.
        self._archive_turns = asyncio.Semaphore(_ARCHIVES_AT_ONCE)
        # By live runs' uids.
        self._kept: dict[str, str] = {}
        self._fetches: dict[str, tuple[Code, asyncio.Task[ResolvedCode]]] = {}
        self._keeping: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Call it before any blob is collected: a crash may have left a run without its hold."""
        await self._store.follow(self._on_run)
        await asyncio.gather(*self._keeping)

    async def upload(self, requests: AsyncIterator[UploadSnapshotRequest]) -> Snapshot:
        async with self._blobs.upload() as upload:
            draft, parent, sha256 = upload.draft(), None, ""
            async for request in requests:
                parent = parent or Parent.parse(request.parent)
                sha256 = request.sha256
                # Headers, and data that does not compress, make an archive a little larger.
                if request.unpacked_bytes > self._limit or draft.size > 2 * self._limit + (1 << 20):
                    raise snapshot_archive.too_large(self._limit)
                await in_thread(functools.partial(draft.append, request.data))
            if not (parent and draft.size):
                raise errors.InvalidArgument("data", "there is none. Send a .tar.gz.")
            draft.verify(sha256, "The snapshot")
            sent = draft.file
            async with self._archive_turns:
                if not await in_thread(
                    lambda: snapshot_archive.is_in_stored_form(sent, self._limit)
                ):
                    draft = upload.draft()
                    await in_thread(
                        lambda: snapshot_archive.rewrite(sent, self._limit, draft, compressed=True)
                    )
            await upload.store([draft])
            await self._blobs.index.offer_snapshot(
                parent.project, draft.digest, _AWAIT_FIRST_RUN_SECONDS
            )
        return Snapshot(id=draft.digest, size_bytes=draft.size)

    async def check(self, name: RunName, code: Code) -> None:
        """Refuse a `code.snapshot` that the run's project does not have. `code` may be empty."""
        if code.snapshot:
            index = self._blobs.index
            if not await index.reserve_snapshot(name, code.snapshot, _AWAIT_CREATION_SECONDS):
                raise errors.FailedPrecondition(
                    f"spec.code.snapshot: project {name.project} has no snapshot"
                    f" {errors.quoted(code.snapshot)}. Upload the code to this project.",
                    reason="SNAPSHOT_NOT_FOUND",
                )

    async def resolve(self, name: RunName, uid: str, code: Code, password: str) -> ResolvedCode:
        """Make `code` a snapshot that lasts as long as the run does.

        Raises LaunchRejected, or BackendUnavailable to be called again later.
        """
        if code.snapshot:
            if not await self._blobs.index.keep_snapshot(name, uid, code.snapshot):
                raise LaunchRejected("Its code snapshot is gone. Upload the code again.")
            # A rerun names both the snapshot and the commit that it came from.
            return ResolvedCode(code.snapshot, code.git.ref if is_commit_id(code.git.ref) else "")
        if uses_ssh(code.git.url) and not self._git.use_service_credentials:
            raise LaunchRejected(
                f"Could not fetch {code.git.url}: ssh would need the service's own keys. Use an"
                " https URL, or start the service with --git-service-credentials."
            )
        fetch = asyncio.create_task(self._fetch(name, uid, code, password))
        self._fetches[uid] = code, fetch
        try:
            self._stop_needless_fetch(await self._store.get(name, uid))
            await asyncio.wait([fetch])
        finally:
            del self._fetches[uid]
            await cancel_all([fetch])
        if fetch.cancelled():
            raise BackendUnavailable("The run changed while its code was being fetched.")
        return fetch.result()

    async def snapshot_file(self, snapshot: str) -> Path:
        try:
            return await self._blobs.local_file(snapshot)
        except (FileNotFoundError, errors.DataLoss):
            raise LaunchRejected("The blob store has lost or damaged its code snapshot.") from None
        except errors.ServiceError as error:
            raise BackendUnavailable(str(error)) from None

    async def _fetch(self, name: RunName, uid: str, code: Code, password: str) -> ResolvedCode:
        try:
            async with self._blobs.upload() as upload:
                tar, commit = await self._git.fetch(code.git, password, upload.scratch)
                draft = upload.draft()
                async with self._archive_turns:
                    await in_thread(
                        lambda: snapshot_archive.rewrite(tar, self._limit, draft, compressed=False)
                    )
                await upload.store([draft])
                await self._blobs.index.keep_snapshot(name, uid, draft.digest)
        except errors.InvalidArgument as error:
            raise LaunchRejected(f"{code.git.url} cannot be used: {error.problem}") from None
        except errors.ServiceError as error:
            raise BackendUnavailable(str(error)) from None
        return ResolvedCode(draft.digest, commit)

    def _on_run(self, run: Run) -> None:
        self._stop_needless_fetch(run)
        snapshot = run.spec.code.snapshot
        if is_finished(run) or not snapshot:
            self._kept.pop(run.uid, None)
        elif self._kept.get(run.uid) != snapshot:
            self._kept[run.uid] = snapshot
            task = asyncio.create_task(self._keep(RunName.parse(run.name), run.uid, snapshot))
            self._keeping.add(task)
            task.add_done_callback(self._keeping.discard)

    async def _keep(self, name: RunName, uid: str, snapshot: str) -> None:
        for delay in backoff_delays():
            try:
                await self._blobs.index.keep_snapshot(name, uid, snapshot)
                return
            except Exception:
                _log.exception("Could not hold the snapshot of %s; trying again", name)
                await asyncio.sleep(delay)

    def _stop_needless_fetch(self, run: Run) -> None:
        if run.uid in self._fetches:
            code, fetch = self._fetches[run.uid]
            needed = run.run_phase in _TO_BE_LAUNCHED and run.spec.code == code
            if not (needed or fetch.cancelling()):
                fetch.cancel()
