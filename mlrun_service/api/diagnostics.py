"""DiagnosticService."""

from dataclasses import dataclass

from mlrun_api.v1 import diagnostics_pb2 as pb
from mlrun_service.control.event_listing import EventListing
from mlrun_service.control.explaining import Explaining
from mlrun_service.runs.names import RunName


@dataclass(frozen=True)
class DiagnosticServicer:
    explaining: Explaining
    events: EventListing

    async def ExplainMachineLearningRun(
        self, request: pb.ExplainMachineLearningRunRequest
    ) -> pb.Explanation:
        return await self.explaining.explain(RunName.parse(request.name))

    async def ListMonitoredEvents(
        self, request: pb.ListMonitoredEventsRequest
    ) -> pb.ListMonitoredEventsResponse:
        return await self.events.page(request)

    async def GetMonitoredEvent(self, request: pb.GetMonitoredEventRequest) -> pb.MonitoredEvent:
        return await self.events.get(request.name)
