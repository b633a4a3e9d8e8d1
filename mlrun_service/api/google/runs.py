"""google.cloud.hypercomputecluster.v1alpha.MachineLearningRuns."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from google.longrunning.operations_proto_pb2 import Operation
from google.protobuf.message import Message

from mlrun_api.v1 import diagnostics_pb2
from mlrun_api.v1 import runs_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.api.diagnostics import DiagnosticServicer
from mlrun_service.api.google import view
from mlrun_service.api.google.operations import finished_operation
from mlrun_service.api.google.schema import (
    OURS_START_AT,
    UNSERVED_METHODS,
    convert,
    message_class,
)
from mlrun_service.api.runs import RunServicer
from mlrun_service.runs.errors import NotFound, Unimplemented
from mlrun_service.runs.names import RunName
from mlrun_service.runs.transitions import is_deleted


class RunsAlias:
    def __init__(self, runs: RunServicer, diagnostics: DiagnosticServicer) -> None:
        self._runs = runs
        self._diagnostics = diagnostics
        for method in UNSERVED_METHODS:
            setattr(self, method, _unimplemented(method))

    async def CreateMachineLearningRun(self, request: Message) -> Operation:
        ours = convert(request, pb.CreateMachineLearningRunRequest)
        view.check_enums(ours.machine_learning_run)
        return finished_operation("create", await self._runs.CreateMachineLearningRun(ours))

    async def GetMachineLearningRun(self, request: Any) -> Any:
        return view.show(await self._get(request.name))

    async def ListMachineLearningRuns(self, request: Message) -> Any:
        ours = convert(request, pb.ListMachineLearningRunsRequest)
        ours.order_by = view.our_order(ours.order_by)
        listed = await self._runs.listing.list(ours, view.our_condition)
        page = convert(listed, message_class("ListMachineLearningRunsResponse"))
        for run in page.machine_learning_runs:
            view.show_enums(run)
        return page

    async def UpdateMachineLearningRun(self, request: Message) -> Operation:
        ours = convert(request, pb.UpdateMachineLearningRunRequest)
        sent = ours.machine_learning_run
        RunName.parse(sent.name, "machine_learning_run.name")
        ours.update_mask.paths[:] = list(view.our_mask(ours.update_mask.paths, sent.etag))
        view.check_enums(sent)
        view.keep_unchanged_enums(sent, await self._get(sent.name))
        return finished_operation("update", await self._runs.UpdateMachineLearningRun(ours))

    async def DeleteMachineLearningRun(self, request: Message) -> Operation:
        ours = convert(request, pb.DeleteMachineLearningRunRequest)
        return finished_operation("delete", await self._runs.DeleteMachineLearningRun(ours))

    async def GetMonitoredEvent(self, request: Message) -> Any:
        ours = convert(request, diagnostics_pb2.GetMonitoredEventRequest)
        event = await self._diagnostics.GetMonitoredEvent(ours)
        return _show_type(convert(event, message_class("MonitoredEvent")))

    async def ListMonitoredEvents(self, request: Message) -> Any:
        ours = convert(request, diagnostics_pb2.ListMonitoredEventsRequest)
        listed = await self._diagnostics.ListMonitoredEvents(ours)
        page = convert(listed, message_class("ListMonitoredEventsResponse"))
        for event in page.monitored_events:
            _show_type(event)
        return page

    async def _get(self, name: str) -> Run:
        """Google's message has no delete_time, so there a deleted run is gone."""
        request = pb.GetMachineLearningRunRequest(name=name)
        run = Run.FromString(await self._runs.GetMachineLearningRun(request))
        if is_deleted(run):
            raise NotFound(
                f"{name} is deleted. `mlrunctl undelete` brings it back.",
                reason="RUN_DELETED",
                name=name,
            )
        return run


def _show_type(event: Any) -> Any:
    """Google has no type for a stall or a NaN loss; the display name still tells."""
    if event.type >= OURS_START_AT:
        event.ClearField("type")
    return event


def _unimplemented(method: str) -> Callable[[Message], Awaitable[NoReturn]]:
    async def refuse(_: Message) -> NoReturn:
        raise Unimplemented(
            f"mlrun-service does not serve {method}. Of Google's methods it serves Create, Get,"
            " List, Update and Delete for runs, and Get and List for monitored events."
        )

    return refuse
