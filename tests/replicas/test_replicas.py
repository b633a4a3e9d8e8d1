import contextlib
import signal
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import mlrun_client
from mlrun_api.v1 import logs_pb2, runs_pb2
from mlrun_service.runs.errors import Unavailable
from mlrun_service.store.postgres.database import open_postgres
from mlrun_service.store.postgres.lease import Lease
from mlrun_service.store.run_tables import purges
from mlrun_service.store.sql import Query, insert_rows
from tests.api.test_server import fails_to_start
from tests.support.errors import refused
from tests.support.postgres import Postgres
from tests.support.replicas import Replicas
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.postgres


@pytest.fixture
def replicas(tmp_path, postgres):
    with contextlib.closing(Replicas(tmp_path, postgres)) as started:
        yield started


def when_available(call):
    def attempt():
        try:
            return call()
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise

    return wait_for(attempt, "the service to answer")


def test_any_replica_serves_any_call_or_stream(replicas, tmp_path):
    leader, standby = replicas.add(), replicas.add()
    run = standby.create("r")
    stream = standby.stream_logs(run, follow=True)

    leader.logs.AppendLogs(logs_pb2.AppendLogsRequest(run=run.name, text="line\n"))

    assert replicas.leader() is leader
    assert leader.get(run) == run
    assert next(stream).text == "line\n"
    with refused("ALREADY_EXISTS", reason="RUN_EXISTS"):
        standby.create("r")
    with refused("UNAUTHENTICATED"):
        standby.bare_channel.unary_unary("/mlrun_api.v1.LogService/AppendLogs")(b"")
    (tmp_path / "model").write_bytes(b"weights" * 1_000_000)
    with mlrun_client.Client(standby.address, token=standby.token) as client:
        client.artifacts.upload(run, tmp_path / "model")
        copy = client.artifacts.download(run, "model", to=tmp_path / "copy")
    assert copy.read_bytes() == (tmp_path / "model").read_bytes()
    standby.call("Cancel", run)
    assert list(stream) == []


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_a_standby_takes_over_and_its_watch_resumes(replicas, fault):
    """Promises durable and ordered-watch."""
    leader, standby = replicas.add(), replicas.add()
    run = leader.create("r")
    request = runs_pb2.WatchMachineLearningRunsRequest(name=run.name)
    watch = standby.runs.WatchMachineLearningRuns(request)
    request.cursor = next(watch).cursor

    leader.process.send_signal(fault)

    with refused("UNAVAILABLE") if fault == signal.SIGSTOP else pytest.raises(grpc.RpcError):
        next(watch)
    assert watch.code() == grpc.StatusCode.UNAVAILABLE
    wait_for(lambda: replicas.leader() is standby, "the takeover")
    changed = when_available(lambda: standby.update(Run(name=run.name, run_set="s")))
    assert next(standby.runs.WatchMachineLearningRuns(request)).machine_learning_run == changed
    if fault == signal.SIGSTOP:
        leader.process.send_signal(signal.SIGCONT)
        again = when_available(lambda: leader.update(Run(name=run.name, run_set="t")))
        assert standby.get(run) == again
        assert replicas.leader() is standby


async def test_a_deposed_leader_cannot_write_even_if_it_has_not_noticed(postgres):
    url = postgres.new_database()
    with (
        contextlib.closing(Lease(url, "old", "", "")) as old,
        contextlib.closing(Lease(url, "new", "", "")) as new,
    ):
        term = await old.contend()
        async with open_postgres(url, "runs", term) as stale:
            await old.give_up(term)
            following = await new.contend()
            term.renewed += 3600

            with pytest.raises(Unavailable):
                await stale.write(insert_rows(purges, [("stale",)]))

        async with open_postgres(url, "runs", following) as database:
            assert await database.scan(Query(purges.select())()) == []


def test_the_service_outlasts_a_crash_of_postgresql(start_service):
    """Promises durable, true-state and whole-logs, with a local run going on meanwhile."""
    with contextlib.closing(Postgres()) as postgres:
        service = start_service("--database", postgres.new_database())
        script = 'i=0; until [ -e "$0" ]; do echo $i; i=$((i+1)); sleep 0.01; done; echo "end $i"'
        done = service.data_dir / "done"
        run = service.create(spec={"command": ["sh", "-c", script, str(done)]})
        wait_for(lambda: service.log_lines(run), "output")
        check = health_pb2_grpc.HealthStub(service.bare_channel).Check

        postgres.stop("immediate")
        wait_for(
            lambda: (
                when_available(lambda: check(health_pb2.HealthCheckRequest())).status
                == health_pb2.HealthCheckResponse.NOT_SERVING
            ),
            "the service to say that it is not ready",
        )
        postgres.start()
        done.touch()

        when_available(lambda: service.get(run))
        assert service.wait_until_finished(run).run_phase == Run.COMPLETED
        *numbers, last = service.log_lines(run)
        assert numbers == [str(number) for number in range(int(last.split()[1]))]
        service.flags = []
        service.stop()


def test_replicas_reach_each_other_over_tls(replicas, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -nodes -days 1 -newkey rsa:2048 -subj /CN=runs.test -addext"
    subprocess.run(
        [*make.split(), "subjectAltName=DNS:runs.test", "-keyout", key, "-out", cert],
        check=True,
        capture_output=True,
    )
    plain = list(replicas.flags)
    replicas.flags += ["--tls-cert", str(cert), "--tls-key", str(key)]
    replicas.add()
    standby = replicas.add()
    options = [("grpc.ssl_target_name_override", "runs.test"), ("grpc.enable_http_proxy", 0)]
    target = standby.address.removeprefix("grpcs://")

    with grpc.secure_channel(
        target, grpc.ssl_channel_credentials(cert.read_bytes()), options
    ) as tls:
        describe = tls.unary_unary("/mlrun_api.v1.MachineLearningRunService/DescribeService")
        reply = runs_pb2.DescribeServiceResponse.FromString(
            describe(b"", metadata=standby.metadata)
        )

    assert reply.backends == [Run.KUBERNETES]
    for replica in replicas.all:
        replica.address = replica.address.removeprefix("grpcs://")
        replica.flags = [*plain, "--advertise", replica.address]


def test_mistakes_in_setting_up_replicas_are_refused(replicas, tmp_path):
    replicas.add()
    common = ["--data-dir", tmp_path / "other", "--listen", "127.0.0.1:0"]
    replica = [*common, *replicas.flags, "--advertise", "127.0.0.1:1"]
    (tmp_path / "other-key").write_text("another key, and long enough too")

    assert "local backend" in fails_to_start(*replica, "--backend", "local")
    assert "another key" in fails_to_start(*replica, "--secret-key-file", tmp_path / "other-key")
    assert "--blob-store" in fails_to_start(
        *common, "--backend", "kubernetes", "--advertise", "a:1"
    )
    assert "--advertise" in fails_to_start(*common, *replicas.flags)
    missing = replicas.url.replace("mlrun@", "mlrun:hunter2@") + "-none"
    assert "hunter2" not in (message := fails_to_start(*common, "--database", missing))
    assert "does not exist" in message
