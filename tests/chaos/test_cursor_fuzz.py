"""Every cursor and page token that the service reads, damaged in every way. It needs no faults."""

import base64
import json

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlrun_api.v1 import artifacts_pb2, artifacts_pb2_grpc, metrics_pb2, metrics_pb2_grpc, runs_pb2
from mlrun_api.v1.logs_pb2 import AppendLogsRequest
from mlrun_client import Client

PIECES = st.sampled_from(["-", "0", "9" * 19, "9" * 5000, "=", "/", "\n", "\0", "٣", "é", " "])
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.just("\0"),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
ENCODED = (JSON.map(lambda value: json.dumps(value).encode()) | st.binary()).map(
    lambda data: base64.urlsafe_b64encode(data).decode()
)


@st.composite
def damaged(draw, real):
    """A real one with a stretch of its text, or of the bytes under its base64, replaced."""
    piece = draw(st.lists(PIECES, max_size=3).map("".join))
    start = draw(st.integers(0, len(real)))
    end = draw(st.integers(start, len(real)))
    if "-" in real or draw(st.booleans()):
        return real[:start] + piece + real[end:]
    data = base64.urlsafe_b64decode(real + "==")
    return base64.urlsafe_b64encode(data[:start] + piece.encode() + data[end:]).decode()


@pytest.fixture(scope="module")
def readers(service, tmp_path_factory):
    """By method, a function from a position to the next one."""
    parent = "projects/cursor-fuzz/locations/default"
    run, _ = (service.create(parent=parent) for _ in range(2))
    metrics = metrics_pb2_grpc.MetricServiceStub(service.channel)
    artifacts = artifacts_pb2_grpc.ArtifactServiceStub(service.channel)
    service.logs.AppendLogs(AppendLogsRequest(run=run.name, text="mlrun-metric a=1 b=2\n"))
    files = tmp_path_factory.mktemp("artifacts")
    for name in "ab":
        (files / name).write_text(name)
    with Client(service.address, token=service.token) as client:
        client.artifacts.upload(run.name, files, "", progress=False)
    service.call("Cancel", run)

    def watch(cursor):
        request = runs_pb2.WatchMachineLearningRunsRequest(parent=parent, cursor=cursor)
        # So that a watch from any position that it has given has something to say.
        service.create(parent=parent)
        stream = service.runs.WatchMachineLearningRuns(request, timeout=60)
        service.create(parent=parent)
        try:
            return next(stream).cursor
        finally:
            stream.cancel()

    def last_cursor(stream):
        return ["", *(each.cursor for each in stream)][-1]

    def pages(method, request, **fields):
        return lambda token: (
            method(request(page_size=1, page_token=token, **fields)).next_page_token
        )

    return {
        "WatchMachineLearningRuns": watch,
        "StreamLogs": lambda cursor: last_cursor(service.stream_logs(run, cursor=cursor)),
        "WatchMetrics": lambda cursor: last_cursor(
            metrics.WatchMetrics(metrics_pb2.WatchMetricsRequest(run=run.name, cursor=cursor), 60)
        ),
        "ListMachineLearningRuns": pages(
            service.runs.ListMachineLearningRuns,
            runs_pb2.ListMachineLearningRunsRequest,
            parent=parent,
        ),
        "ListMetricSeries": pages(
            metrics.ListMetricSeries, metrics_pb2.ListMetricSeriesRequest, run=run.name
        ),
        "ListArtifacts": pages(
            artifacts.ListArtifacts, artifacts_pb2.ListArtifactsRequest, run=run.name
        ),
    }


@pytest.mark.parametrize(
    ("method", "field"),
    [
        ("WatchMachineLearningRuns", "cursor"),
        ("StreamLogs", "cursor"),
        ("WatchMetrics", "cursor"),
        ("ListMachineLearningRuns", "page_token"),
        ("ListMetricSeries", "page_token"),
        ("ListArtifacts", "page_token"),
    ],
)
def test_any_position_is_served_or_refused_by_name(readers, method, field):
    read = readers[method]
    real = read("")
    assert real

    @settings(max_examples=80)
    @given(damaged(real) | ENCODED | st.text())
    def check(position):
        try:
            read(position)
        except grpc.RpcError as error:
            refusal = error
        else:
            return
        assert refusal.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.OUT_OF_RANGE)
        assert field in refusal.details()

    check()
