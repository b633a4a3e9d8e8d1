"""Operations on runs' files and on code snapshots."""

import functools
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from mlrun_api.v1 import artifacts_pb2 as pb
from mlrun_api.v1.artifacts_pb2_grpc import ArtifactServiceStub
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client import artifact_files, errors
from mlrun_client.blocking import BlockingApi, blocking, blocking_stream
from mlrun_client.code_source import TO_UPLOAD
from mlrun_client.connection import Api, methods_of
from mlrun_client.names import RunRef
from mlrun_client.progress import ProgressBar

ARTIFACTS = methods_of(ArtifactServiceStub)


class AsyncArtifacts(Api):
    """A `path` names one of a run's files or directories. Bars are drawn only on a terminal."""

    async def upload(
        self,
        run: RunRef,
        source: str | os.PathLike[str],
        path: str | None = None,
        *,
        progress: bool = True,
    ) -> pb.UploadArtifactsResponse:
        """Store a file, or all of a directory or none of it, replacing files with the same paths.

        `path` defaults to the source's name. With `""`, a directory's files go at the top.
        """
        local = os.path.abspath(os.path.expanduser(source))
        name = os.path.basename(local)
        path = name if path is None else "" if path == "." else path
        if os.path.isdir(local):
            path = path.removesuffix("/")
        elif not path or path.endswith("/"):
            path += name
        try:
            files = await self.connection.transport.offload(
                functools.partial(artifact_files.list_files, local, path)
            )
        except OSError as error:
            problem = f"cannot read {error.filename}: {error.strerror}."
            raise errors.invalid("source", problem) from None
        if not files:
            raise errors.invalid("source", f"{local} has no plain files.")
        run_name = self.connection.name(run)
        with ProgressBar("Uploading", sum(each.size for each in files), enabled=progress) as bar:
            return await self.connection.upload(
                ARTIFACTS.UploadArtifacts,
                lambda: artifact_files.upload_requests(run_name, files, bar),
            )

    async def download(
        self,
        run: RunRef,
        path: str = "",
        to: str | os.PathLike[str] = ".",
        *,
        overwrite: bool = False,
        progress: bool = True,
    ) -> Path:
        """Put a file, a directory or all files in the directory `to`, and return where it is.

        Each file is checked, and a broken connection resumes where it stopped. A local file with
        other content raises AlreadyExists, unless `overwrite` is set.
        """
        path = _selection(path)
        request = pb.DownloadArtifactsRequest(run=self.connection.name(run), path=path)
        receiver = artifact_files.Receiver(path, Path(to).expanduser(), overwrite)
        replies = self.connection.stream(ARTIFACTS.DownloadArtifacts, request, _after_reply)
        try:
            with ProgressBar("Downloading", enabled=progress) as bar:
                async with aclosing(replies):
                    async for reply in replies:
                        await self.connection.transport.offload(
                            functools.partial(receiver.take, reply.parts)
                        )
                        bar.total = reply.total_bytes
                        bar.advance(sum(len(part.data) for part in reply.parts))
        finally:
            receiver.discard()
        return receiver.target

    async def list(
        self, run: RunRef, path: str = "", *, page_size: int = 0
    ) -> AsyncGenerator[pb.Artifact, None]:
        """Yield a run's files, or those at `path`, ordered by path."""
        request = pb.ListArtifactsRequest(
            run=self.connection.name(run), path=_selection(path), page_size=page_size
        )
        while True:
            page = await self.connection.call(ARTIFACTS.ListArtifacts, request)
            for artifact in page.artifacts:
                yield artifact
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def delete(self, run: RunRef, path: str) -> int:
        """Remove a file or a directory for good, and return the number of files."""
        request = pb.DeleteArtifactsRequest(run=self.connection.name(run), path=path)
        reply = await self.connection.call(ARTIFACTS.DeleteArtifacts, request, idempotent=False)
        return reply.count

    async def upload_snapshot(
        self, directory: str | os.PathLike[str], *, parent: str = "", progress: bool = True
    ) -> str:
        """Store a directory of code, less what git ignores. Returns `spec.code.snapshot`."""
        from mlrun_client.snapshots import upload_snapshot  # tarfile is slow to import.

        parent = parent or self.connection.parent
        return await upload_snapshot(self.connection, directory, parent, progress)

    async def upload_code(self, spec: RunSpec, *, parent: str = "") -> None:
        """If the spec was loaded with a directory as its `code`, make that a snapshot."""
        if spec.code.snapshot.startswith(TO_UPLOAD):
            directory = spec.code.snapshot.removeprefix(TO_UPLOAD)
            spec.code.snapshot = await self.upload_snapshot(directory, parent=parent)


class Artifacts(BlockingApi[AsyncArtifacts]):
    """A `path` names one of a run's files or directories. Bars are drawn only on a terminal."""

    upload = blocking(AsyncArtifacts.upload)
    download = blocking(AsyncArtifacts.download)
    list = blocking_stream(AsyncArtifacts.list)
    delete = blocking(AsyncArtifacts.delete)
    upload_snapshot = blocking(AsyncArtifacts.upload_snapshot)
    upload_code = blocking(AsyncArtifacts.upload_code)


def _selection(path: str) -> str:
    return "" if path == "." else path.removeprefix("./").removesuffix("/")


def _after_reply(request: pb.DownloadArtifactsRequest, reply: pb.DownloadArtifactsResponse) -> None:
    for part in reply.parts:
        request.resume_path = part.path
        if part.sha256:
            request.ClearField("resume_offset")
        else:
            request.resume_offset += len(part.data)
