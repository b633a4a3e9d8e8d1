"""Past each limit in docs/operations.md, a caller is refused and nobody else notices."""

import asyncio
import contextlib
import gzip
import resource
import sqlite3
import tarfile

import grpc
import psutil
import pytest

from mlrun_api.v1 import (
    artifacts_pb2,
    artifacts_pb2_grpc,
    logs_pb2,
    logs_pb2_grpc,
    metrics_pb2,
    metrics_pb2_grpc,
    runs_pb2,
    runs_pb2_grpc,
)
from mlrun_client import Client
from mlrun_service.control.callers import CALLS_IN_FLIGHT
from tests.blobs.helpers import client_of
from tests.support.errors import refused
from tests.support.service import PARENT, Run, Service

MIB = 1 << 20
ROOM = 400 * MIB


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits") / "data"
    with contextlib.closing(Service(directory, "--log-cap", "1Mi").start()) as service:
        with client_of(service) as admin:
            # Loads numpy, whose threads reserve more on a larger machine.
            admin.metrics.write(admin.create(), {"loss": 1})
            service.other_token = admin.tokens.create("other", "editor").secret
        if hasattr(resource, "prlimit"):  # Linux
            cap = psutil.Process(service.process.pid).memory_info().data + ROOM
            resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield service
        assert "ERROR" not in service.log_file.read_text()


@pytest.fixture(autouse=True)
def other(capped):
    """Another caller, whose stream and writes outlast whatever the test does."""
    with Client(capped.address, token=capped.other_token) as client:
        run = client.create()
        client.append_logs(run, "before\n")
        following = client.logs(run, follow=True)
        assert next(following).text == "before\n"
        yield client
        client.append_logs(run, "after\n")
        assert next(following).text == "after\n"


def many(count, value="v"):
    return {f"k{number}": value for number in range(count)}


def spec(**fields):
    return {"spec": {"command": ["true"], **fields}}


RUNS = {
    "labels": ({"labels": many(257)}, "256"),
    "label": ({"labels": many(1, "v" * 1025)}, "1,024"),
    "key": ({"labels": {"k" * 257: "v"}}, "256"),
    "configs": ({"configs": {"user_configs": many(200_000)}}, "4,096"),
    "config": ({"configs": {"user_configs": many(1, "v" * 32_769)}}, "32,768"),
    "run": ({"configs": {"user_configs": many(40, "v" * 32_000)}}, "1Mi"),
    "spec": (spec(env=many(3, "v" * 100_000)), "256Ki"),
    "variable": (spec(env=many(1, "v" * 120_001)), "120,000"),
    "roles": (spec(roles=many(17, {})), "16"),
    "replicas": (spec(roles={"worker": {"replicas": 2**31 - 1}}), "1,024"),
    "retries": (spec(retries=101), "100"),
}


@pytest.mark.parametrize("case", RUNS)
def test_a_run_past_a_limit(capped, case):
    fields, limit = RUNS[case]

    with refused("INVALID_ARGUMENT", limit):
        capped.create(**fields)


FILTERS = {
    "size": ("labels.a = " + "x" * 3 * MIB, "8192"),
    "nesting": ("(" * 4000 + "labels.a = b" + ")" * 4000, "16"),
    "terms": (" OR ".join(["labels.a = b"] * 201), "200"),
}


@pytest.mark.parametrize("case", FILTERS)
def test_a_filter_past_a_limit(capped, case):
    text, limit = FILTERS[case]
    request = runs_pb2.ListMachineLearningRunsRequest(parent=PARENT, filter=text)

    with refused("INVALID_ARGUMENT", limit, field="filter"):
        capped.runs.ListMachineLearningRuns(request, timeout=30)


@pytest.mark.parametrize(
    ("size", "compression"),
    [(5 * MIB, grpc.Compression.NoCompression), (ROOM + 50 * MIB, grpc.Compression.Gzip)],
    ids=["plain", "inflating"],
)
def test_a_message_past_the_limit(capped, size, compression):
    call = capped.bare_channel.unary_unary("/mlrun_api.v1.LogService/AppendLogs")

    with pytest.raises(grpc.RpcError) as caught:
        call(bytes(size), metadata=capped.metadata, compression=compression, timeout=120)

    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, caught.value


def test_an_append_past_the_limit(capped):
    request = logs_pb2.AppendLogsRequest(run=capped.create().name, text="x" * (MIB + 1))

    with refused("INVALID_ARGUMENT", "1 MiB", field="text"):
        capped.logs.AppendLogs(request)


def test_series_past_the_limits(capped):
    run = capped.create()

    def write(count, width):
        series = [{"name": str(number).zfill(width), "values": [1]} for number in range(count)]
        request = metrics_pb2.WriteMetricsRequest(run=run.name, series=series)
        return metrics_pb2_grpc.MetricServiceStub(capped.channel).WriteMetrics(request)

    with refused("INVALID_ARGUMENT", "20,000"):
        write(20_001, width=5)
    [warning] = write(4000, width=250).warnings

    assert "as many metric series as it may" in warning


def test_output_past_the_cap_keeps_its_head_and_tail(capped):
    run = capped.wait_until_finished(capped.create(**spec(command=["seq", "1000000"])))

    messages = list(capped.stream_logs(run))

    text = "".join(each.text for each in messages)
    assert text.startswith("1\n2\n")
    assert text.endswith("999999\n1000000\n")
    assert len(text) < 2 * MIB
    assert any("were dropped here" in each.gap for each in messages)


def test_an_archive_that_expands_past_the_limit(capped):
    member = tarfile.TarInfo("zeros")
    member.size = 2048 * MIB
    bomb = gzip.compress(member.tobuf()) + gzip.compress(bytes(MIB)) * 2049
    request = artifacts_pb2.UploadSnapshotRequest(parent=PARENT, data=bomb)

    with refused("INVALID_ARGUMENT", "--snapshot-limit", reason="SNAPSHOT_TOO_LARGE"):
        artifacts_pb2_grpc.ArtifactServiceStub(capped.channel).UploadSnapshot(iter([request]))


@pytest.fixture
async def channel(capped):
    async with grpc.aio.insecure_channel(capped.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


async def the_first_to_end(calls):
    tasks = [asyncio.ensure_future(call.code()) for call in calls]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    call = calls[tasks.index(done.pop())]
    assert await call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    return await call.details()


async def test_streams_past_the_limit(capped, channel, other):
    run = capped.create()
    follow = logs_pb2_grpc.LogServiceStub(channel).StreamLogs
    request = logs_pb2.StreamLogsRequest(run=run.name, follow=True)
    calls = [follow(request, metadata=capped.metadata) for _ in range(CALLS_IN_FLIGHT + 1)]

    assert "4,096 streams" in await the_first_to_end(calls)
    assert list(other.logs(run)) == []


async def test_queued_writes_past_the_limit(capped, channel, other):
    run = capped.create()
    update = runs_pb2_grpc.MachineLearningRunServiceStub(channel).UpdateMachineLearningRun
    request = runs_pb2.UpdateMachineLearningRunRequest(
        machine_learning_run=Run(name=run.name, run_set="changed")
    )

    with contextlib.closing(sqlite3.connect(capped.data_dir / "runs.db")) as slow_disk:
        slow_disk.execute("BEGIN IMMEDIATE")
        calls = [update(request, metadata=capped.metadata) for _ in range(CALLS_IN_FLIGHT + 1)]
        assert "4,096 writes" in await the_first_to_end(calls)
        assert other.get(run) == run

    assert [await call.code() for call in calls].count(grpc.StatusCode.OK) == CALLS_IN_FLIGHT
