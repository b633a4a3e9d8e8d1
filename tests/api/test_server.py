import stat
import subprocess
import sys

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from mlrun_api.v1 import runs_pb2
from tests.support.errors import refused
from tests.support.service import Run, clean_environment


def fails_to_start(*flags):
    done = subprocess.run(
        [sys.executable, "-m", "mlrun_service", *map(str, flags)],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer ", "Basic {token}"])
def test_every_method_that_reflection_shows_needs_the_token(service, header):
    metadata = [("authorization", header.format(token=service.token))] if header else []
    reflection = ProtoReflectionDescriptorDatabase(service.bare_channel)
    pool = DescriptorPool(reflection)
    ours = [name for name in reflection.get_services() if not name.startswith("grpc.")]

    assert {"mlrun_api.v1.MachineLearningRunService", "mlrun_api.v1.LogService"} <= set(ours)
    for name in ours:
        for method in pool.FindServiceByName(name).methods:
            call = service.bare_channel.stream_stream(f"/{name}/{method.name}")
            with refused("UNAUTHENTICATED", "MLRUN_TOKEN"):
                next(call(iter([b""]), metadata=metadata))


def test_health_is_open(service):
    check = health_pb2_grpc.HealthStub(service.bare_channel).Check

    for name in ("", "mlrun_api.v1.LogService"):
        reply = check(health_pb2.HealthCheckRequest(service=name))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_a_malformed_request_is_the_callers_fault(service):
    call = service.channel.unary_unary("/mlrun_api.v1.LogService/AppendLogs")

    with refused("INVALID_ARGUMENT", "AppendLogsRequest"):
        call(b"\n\x01\xff")


def test_the_data_dir_and_its_credentials_are_private(service):
    paths = (service.data_dir, service.data_dir / "token", service.data_dir / "secret.key")

    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def test_a_second_service_is_refused(service, tmp_path):
    """Promise launch-once."""
    same_data = fails_to_start("--data-dir", service.data_dir, "--listen", "127.0.0.1:0")
    same_port = fails_to_start("--data-dir", tmp_path, "--listen", service.address)

    assert "Another mlrun-service" in same_data
    assert "port taken" in same_port
    assert (service.data_dir / "server.json").exists()


def test_listening_beyond_loopback_needs_tls(tmp_path):
    assert "--tls-cert" in fails_to_start("--data-dir", tmp_path, "--listen", "0.0.0.0:0")


def test_stopping_ends_streams_so_that_they_can_resume(start_service):
    service = start_service()
    stream = service.runs.WatchMachineLearningRuns(runs_pb2.WatchMachineLearningRunsRequest())
    next(stream)

    service.process.terminate()

    with pytest.raises(grpc.RpcError) as caught:
        next(stream)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    assert service.process.wait(60) == 0


def test_a_silent_tracked_run_is_lost_until_it_speaks_again(service, parent):
    run = service.create("r", parent, heartbeat_timeout={"nanos": 200_000_000})

    lost = service.wait_until_finished(run)

    assert (lost.run_phase, lost.status.reason) == (Run.FAILED, "LOST")
    assert service.call("Heartbeat", run).run_phase == Run.ACTIVE
    service.wait_until_finished(run)
    done = service.update(Run(name=run.name, run_phase=Run.COMPLETED))
    assert (done.run_phase, done.error_details, done.status.reason) == (Run.COMPLETED, "", "")


def test_heavy_libraries_wait_for_their_first_use():
    program = "import sys, mlrun_service.command, mlrun_service.server; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "grpc" in loaded
    assert not {"numpy", "alembic", "aiohttp", "lark", "kubernetes_asyncio"} & set(loaded)
