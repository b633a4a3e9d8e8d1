"""MachineLearningRunService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty

from mlrun_api.v1 import runs_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.heartbeats import Heartbeats
from mlrun_service.control.janitor import Janitor
from mlrun_service.control.listing import Listing
from mlrun_service.control.reruns import Reruns
from mlrun_service.control.run_sets import RunSets
from mlrun_service.control.runs import Runs
from mlrun_service.runs import transitions
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.errors import InvalidArgument
from mlrun_service.runs.names import Parent, RunName
from mlrun_service.store.runs import RunStore


@dataclass(frozen=True)
class RunServicer:
    runs: Runs
    store: RunStore
    listing: Listing
    reruns: Reruns
    run_sets: RunSets
    heartbeats: Heartbeats
    janitor: Janitor
    description: pb.DescribeServiceResponse

    async def CreateMachineLearningRun(self, request: pb.CreateMachineLearningRunRequest) -> Run:
        if not request.HasField("machine_learning_run"):
            raise InvalidArgument("machine_learning_run", "it is missing. Send one, even if empty.")
        return await self.runs.create(
            Parent.parse(request.parent),
            request.machine_learning_run_id,
            request.machine_learning_run,
            request_id=request.request_id,
            validate_only=request.validate_only,
        )

    async def GetMachineLearningRun(self, request: pb.GetMachineLearningRunRequest) -> bytes:
        return await self.store.get_serialized(RunName.parse(request.name))

    async def ListMachineLearningRuns(self, request: pb.ListMachineLearningRunsRequest) -> bytes:
        return await self.listing.list(request)

    async def UpdateMachineLearningRun(self, request: pb.UpdateMachineLearningRunRequest) -> Run:
        return await self.runs.update(
            request.machine_learning_run,
            request.update_mask.paths,
            validate_only=request.validate_only,
        )

    async def DeleteMachineLearningRun(self, request: pb.DeleteMachineLearningRunRequest) -> Run:
        return await self.runs.delete(
            RunName.parse(request.name),
            request.etag,
            force=request.force,
            allow_missing=request.allow_missing,
        )

    async def UndeleteMachineLearningRun(
        self, request: pb.UndeleteMachineLearningRunRequest
    ) -> Run:
        name = RunName.parse(request.name)
        return await self.runs.transition(name, request.etag, transitions.undelete)

    async def ExpungeMachineLearningRun(
        self, request: pb.ExpungeMachineLearningRunRequest
    ) -> Empty:
        await self.runs.expunge(RunName.parse(request.name), request.etag)
        await self.janitor.purge()
        return Empty()

    async def CancelMachineLearningRun(self, request: pb.CancelMachineLearningRunRequest) -> Run:
        name = RunName.parse(request.name)
        return await self.runs.transition(name, request.etag, transitions.cancel)

    async def SuspendMachineLearningRun(self, request: pb.SuspendMachineLearningRunRequest) -> Run:
        name = RunName.parse(request.name)
        return await self.runs.transition(name, request.etag, transitions.suspend)

    async def ResumeMachineLearningRun(self, request: pb.ResumeMachineLearningRunRequest) -> Run:
        return await self.runs.resume(RunName.parse(request.name), request.etag)

    async def RerunMachineLearningRun(self, request: pb.RerunMachineLearningRunRequest) -> Run:
        return await self.reruns.rerun(request)

    async def CancelRunSet(self, request: pb.CancelRunSetRequest) -> pb.CancelRunSetResponse:
        count = await self.run_sets.cancel(Parent.parse(request.parent), request.run_set)
        return pb.CancelRunSetResponse(cancelled_count=count)

    def WatchMachineLearningRuns(
        self, request: pb.WatchMachineLearningRunsRequest
    ) -> AsyncIterator[pb.WatchMachineLearningRunsResponse]:
        return self.listing.watch(request)

    async def HeartbeatMachineLearningRun(
        self, request: pb.HeartbeatMachineLearningRunRequest
    ) -> pb.HeartbeatMachineLearningRunResponse:
        run = await self.heartbeats.beat(RunName.parse(request.name), reopen=request.reopen)
        return pb.HeartbeatMachineLearningRunResponse(run_phase=run.run_phase)

    async def DescribeService(self, _: pb.DescribeServiceRequest) -> pb.DescribeServiceResponse:
        described = pb.DescribeServiceResponse()
        described.CopyFrom(self.description)
        if not CALLER.get().may_run_locally():
            described.ClearField("data_dir")
        return described
