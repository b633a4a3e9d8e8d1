"""MetricService."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_service.control.metric_reading import MetricReading
from mlrun_service.control.metric_recording import MetricRecorder
from mlrun_service.control.metric_watching import MetricWatching


@dataclass(frozen=True)
class MetricServicer:
    recorder: MetricRecorder
    reading: MetricReading
    watching: MetricWatching

    async def WriteMetrics(self, request: pb.WriteMetricsRequest) -> pb.WriteMetricsResponse:
        return pb.WriteMetricsResponse(warnings=await self.recorder.write(request))

    async def ListMetricSeries(
        self, request: pb.ListMetricSeriesRequest
    ) -> pb.ListMetricSeriesResponse:
        return await self.reading.list(request)

    def ReadMetrics(self, request: pb.ReadMetricsRequest) -> AsyncIterator[bytes]:
        return self.reading.read(request)

    def WatchMetrics(self, request: pb.WatchMetricsRequest) -> AsyncIterator[bytes]:
        return self.watching.watch(request)
