"""Points and summaries across a kill -9."""

import contextlib
import sqlite3

import grpc
import pytest

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_api.v1.metrics_pb2_grpc import MetricServiceStub
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.store.metrics import metadata
from tests.metrics.support import client_of, pairs, summary_of
from tests.support.service import Service
from tests.support.waiting import wait_for


@pytest.fixture
def service(tmp_path):
    """Always on SQLite, whose files the test can lock and look into."""
    started = Service(tmp_path / "data").start()
    yield started
    started.close()


def test_a_kill_between_the_two_commits_loses_and_repeats_nothing(service):
    """Promise durable: acknowledged points survive a kill, and the summary agrees with them."""
    run = service.create()
    unanswered = pb.WriteMetricsRequest(
        run=run.name, writer="w", sequence=1, series=[{"name": "loss", "values": [1]}]
    )
    with client_of(service) as client:
        client.metrics.write(run, {"loss": 3})
        following = client.metrics.follow(run, timeout=120)
        assert pairs(next(following)) == [(0, 3)]
        with contextlib.closing(sqlite3.connect(service.data_dir / "runs.db", timeout=60)) as runs:
            # While this holds the runs' database, points commit and their summary cannot.
            runs.execute("BEGIN IMMEDIATE")
            call = MetricServiceStub(service.channel).WriteMetrics.future(unanswered)
            assert pairs(next(following)) == [(1, 1)]
            assert service.get(run).metrics.series["loss"].count == 1
            service.kill()
        with pytest.raises((grpc.RpcError, grpc.FutureCancelledError)):
            call.result()
        service.start()

        assert summary_of(service.get(run), "loss") == (1, 1, 3, 2, 2, 1)
        MetricServiceStub(service.channel).WriteMetrics(unanswered)
        client.metrics.write(run, {"loss": 5})
        client.update(Run(name=run.name, run_phase=Run.COMPLETED))
        assert [pairs(each) for each in following] == [[(2, 5)]]

        client.metrics.write(run, {"long": range(100)})
        client.expunge(run)
    with contextlib.closing(sqlite3.connect(service.data_dir / "output.db")) as output:
        queries = [f"SELECT * FROM {table}" for table in metadata.tables]
        wait_for(lambda: not any(output.execute(each).fetchall() for each in queries), "the purge")
