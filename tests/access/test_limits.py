"""One token's limits, at their real sizes, and the observer of calls."""

import asyncio
import contextlib
import sqlite3

import grpc
import pytest

from mlrun_api.v1 import logs_pb2, logs_pb2_grpc, runs_pb2, runs_pb2_grpc
from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.routes import Routes
from mlrun_service.control.callers import BYTES_IN_FLIGHT, CALLS_IN_FLIGHT
from mlrun_service.runs.errors import NotFound
from tests.access.people import parent_of, person
from tests.support.errors import refused
from tests.support.service import Service

EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.fixture(scope="module")
def own_service(tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("limits") / "data").start()
    yield started
    started.stop()


@pytest.fixture
async def runs(own_service):
    async with grpc.aio.insecure_channel(
        own_service.address, [("grpc.enable_http_proxy", 0)]
    ) as channel:
        yield runs_pb2_grpc.MachineLearningRunServiceStub(channel)


async def test_streams_past_the_limit_are_refused_until_one_ends(own_service, runs, project):
    greedy, other = (person(own_service, {project: "VIEWER"}) for _ in range(2))
    run = own_service.create(parent=parent_of(project))
    request = runs_pb2.WatchMachineLearningRunsRequest(parent=parent_of(project))

    def watch(caller):
        return runs.WatchMachineLearningRuns(request, metadata=caller.metadata)

    streams = [watch(greedy) for _ in range(CALLS_IN_FLIGHT)]
    for stream in streams:
        await stream.read()

    with refused("RESOURCE_EXHAUSTED", greedy.name, "4,096 streams", reason="CALLER_LIMIT"):
        next(greedy.runs.WatchMachineLearningRuns(request))
    assert greedy.get(run) == run
    assert (await watch(other).read()).cursor
    streams.pop().cancel()
    async with asyncio.timeout(60):
        while len(streams) < CALLS_IN_FLIGHT:
            with contextlib.suppress(grpc.aio.AioRpcError):
                await (stream := watch(greedy)).read()
                streams.append(stream)


def padded(size):
    """A create whose size is in a field that the service ignores."""
    return {"machine_learning_run": {"status": {"message": "x" * size}}}


@pytest.mark.parametrize(
    ("fitting", "fields", "limit"),
    [
        (CALLS_IN_FLIGHT, padded(0), "4,096 writes"),
        (BYTES_IN_FLIGHT >> 21, padded((1 << 21) - 200), "of writes"),
    ],
    ids=["calls", "bytes"],
)
async def test_writes_past_the_limit_are_refused_and_the_rest_are_kept(
    own_service, runs, project, fitting, fields, limit
):
    greedy, other = (person(own_service, {project: "EDITOR"}) for _ in range(2))
    run = own_service.create(parent=parent_of(project))
    request = runs_pb2.CreateMachineLearningRunRequest(parent=parent_of(project), **fields)

    def create(caller):
        return asyncio.ensure_future(
            runs.CreateMachineLearningRun(request, metadata=caller.metadata)
        )

    with contextlib.closing(sqlite3.connect(own_service.data_dir / "runs.db")) as stalled_disk:
        stalled_disk.execute("BEGIN IMMEDIATE")
        calls = [create(greedy) for _ in range(fitting + 1)]
        [first], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        waiting.add(create(other))
        assert first.exception().code() == EXHAUSTED
        assert limit in first.exception().details()
        assert greedy.call("Heartbeat", run).run_phase == run.run_phase

    assert len({each.uid for each in await asyncio.gather(*waiting)}) == fitting + 1
    assert (await create(greedy)).creator == greedy.name


async def test_the_observer_hears_how_each_call_ended():
    class Logs:
        async def StreamLogs(self, request):
            yield logs_pb2.StreamLogsResponse()
            await asyncio.Event().wait()

        async def AppendLogs(self, request):
            if request.text:
                raise {"missing": NotFound("No run."), "bug": KeyError()}[request.text]
            return logs_pb2.AppendLogsResponse()

    heard = asyncio.Queue()
    server = grpc.aio.server()
    routes = Routes(server, Authenticator("secret"))
    routes.add(logs_pb2.DESCRIPTOR.services_by_name["LogService"], Logs())
    routes.observer = lambda *call: heard.put_nowait(call)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    token = (("authorization", "Bearer secret"),)
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        logs = logs_pb2_grpc.LogServiceStub(channel)
        for text, metadata in (("", token), ("missing", token), ("bug", token), ("", ())):
            await logs.AppendLogs(logs_pb2.AppendLogsRequest(text=text), metadata=metadata).code()
        stream = logs.StreamLogs(logs_pb2.StreamLogsRequest(), metadata=token)
        await stream.read()
        stream.cancel()
        calls = [await heard.get() for _ in range(5)]
    await server.stop(None)

    codes = ["OK", "NOT_FOUND", "INTERNAL", "UNAUTHENTICATED", "CANCELLED"]
    methods = [f"mlrun_api.v1.LogService/{name}Logs" for name in ["Append"] * 4 + ["Stream"]]
    assert [call[:2] for call in calls] == list(zip(methods, codes, strict=True))
    assert all(seconds > 0 for *_, seconds in calls)
