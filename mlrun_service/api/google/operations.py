"""google.longrunning.Operations.

A change is committed before its call returns, so every operation is born finished. None is
stored: its name says what was done, when and to which run, and it is rebuilt from that.
"""

import re
from typing import Any

from google.longrunning.operations_proto_pb2 import ListOperationsResponse, Operation
from google.protobuf.empty_pb2 import Empty
from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import GetMachineLearningRunRequest
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.api.google import view
from mlrun_service.api.google.schema import API_VERSION, message_class
from mlrun_service.api.runs import RunServicer
from mlrun_service.runs.errors import InvalidArgument, NotFound, quoted
from mlrun_service.runs.names import RunName

_NAME = re.compile(
    r"(?P<parent>projects/[^/]+/locations/[^/]+)/operations/"
    r"(?P<verb>create|update|delete)-(?P<microseconds>[0-9]{1,17})-(?P<uid>[0-9a-f]+)-(?P<id>[^/]+)"
)


def finished_operation(verb: str, run: Run, time: Timestamp | None = None) -> Operation:
    """By default, the operation that left the run as it is."""
    time = run.update_time if time is None else time
    name = RunName.parse(run.name)
    operation = Operation(
        name=f"{name.parent}/operations/{verb}-{time.ToMicroseconds()}-{run.uid}-{name.id}",
        done=True,
    )
    metadata = message_class("OperationMetadata")(
        target=run.name, verb=verb, api_version=API_VERSION
    )
    for stamp in (metadata.create_time, metadata.end_time):
        stamp.seconds, stamp.nanos = time.seconds, time.nanos
    operation.metadata.Pack(metadata)
    operation.response.Pack(Empty() if verb == "delete" else view.show(run))
    return operation


class OperationsAlias:
    def __init__(self, runs: RunServicer) -> None:
        self._runs = runs

    async def GetOperation(self, request: Any) -> Operation:
        """The response is the run as it is now."""
        if match := _NAME.fullmatch(request.name):
            run = await self._find(f"{match['parent']}/machineLearningRuns/{match['id']}")
            if run and run.uid == match["uid"]:
                time = Timestamp()
                time.FromMicroseconds(int(match["microseconds"]))
                return finished_operation(match["verb"], run, time)
        raise NotFound(
            f"There is no operation {quoted(request.name)}. One lasts until its run is expunged."
        )

    WaitOperation = GetOperation

    async def ListOperations(self, _: Any) -> ListOperationsResponse:
        return ListOperationsResponse()

    async def CancelOperation(self, request: Any) -> Empty:
        """There is nothing left to cancel, and nothing stored to delete."""
        await self.GetOperation(request)
        return Empty()

    DeleteOperation = CancelOperation

    async def _find(self, name: str) -> Run | None:
        try:
            request = GetMachineLearningRunRequest(name=name)
            return Run.FromString(await self._runs.GetMachineLearningRun(request))
        except (InvalidArgument, NotFound):
            return None
