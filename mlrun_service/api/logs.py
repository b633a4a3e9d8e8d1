"""LogService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from mlrun_api.v1 import logs_pb2 as pb
from mlrun_service.control.log_appending import LogAppending
from mlrun_service.control.log_reading import LogReading


@dataclass(frozen=True)
class LogServicer:
    reading: LogReading
    appending: LogAppending

    def StreamLogs(self, request: pb.StreamLogsRequest) -> AsyncIterator[pb.StreamLogsResponse]:
        return self.reading.stream(request)

    async def AppendLogs(self, request: pb.AppendLogsRequest) -> pb.AppendLogsResponse:
        await self.appending.append(request)
        return pb.AppendLogsResponse()
