"""ArtifactService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from mlrun_api.v1 import artifacts_pb2 as pb
from mlrun_service.control.artifact_reading import ArtifactReading
from mlrun_service.control.artifacts import Artifacts
from mlrun_service.control.code import CodeSource


@dataclass(frozen=True)
class ArtifactServicer:
    code: CodeSource
    artifacts: Artifacts
    reading: ArtifactReading

    async def UploadSnapshot(
        self, requests: AsyncIterator[pb.UploadSnapshotRequest]
    ) -> pb.Snapshot:
        return await self.code.upload(requests)

    async def UploadArtifacts(
        self, requests: AsyncIterator[pb.UploadArtifactsRequest]
    ) -> pb.UploadArtifactsResponse:
        return await self.artifacts.upload(requests)

    def DownloadArtifacts(
        self, request: pb.DownloadArtifactsRequest
    ) -> AsyncIterator[pb.DownloadArtifactsResponse]:
        return self.reading.stream(request)

    async def ListArtifacts(self, request: pb.ListArtifactsRequest) -> pb.ListArtifactsResponse:
        return await self.artifacts.list_page(request)

    async def DeleteArtifacts(
        self, request: pb.DeleteArtifactsRequest
    ) -> pb.DeleteArtifactsResponse:
        return pb.DeleteArtifactsResponse(count=await self.artifacts.delete(request))
