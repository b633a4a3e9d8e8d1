import contextlib
import json
import sqlite3
import threading

import pytest

from mlrun_client import Client
from tests.blobs.helpers import client_of
from tests.operations.support import MONITORED, command, counting, fetch, scrape
from tests.support.errors import refused
from tests.support.postgres import Postgres
from tests.support.replicas import Replicas
from tests.support.service import Run, Service
from tests.support.waiting import wait_for

GET = "mlrun_api.v1.MachineLearningRunService/GetMachineLearningRun"


def test_metrics_probes_and_the_json_log(start_service):
    service = start_service(*MONITORED, "--log-format", "JSON")
    tracked = service.create(run_phase=Run.ACTIVE)
    service.get(tracked)
    with refused("NOT_FOUND"):
        service.get(Run(name=tracked.name + "x"))
    # A call is counted just after its reply is sent.
    wait_for(lambda: f"mlrun_calls_total NOT_FOUND {GET}" in scrape(service), "the count")
    first = scrape(service)
    spec = {"command": ["sh", "-c", "echo $KEY; exit 3"], "secrets": {"KEY": "hunter2hunter2"}}
    managed = service.wait_until_finished(service.create(spec=spec))
    service.update(Run(name=managed.name, run_set="no change of phase"))
    service.call("Cancel", tracked)

    assert first[f"mlrun_calls_total OK {GET}"] == first[f"mlrun_calls_total NOT_FOUND {GET}"] == 1
    assert first[f"mlrun_call_seconds_count {GET}"] == 2
    assert first["mlrun_leader"] == first["mlrun_runs ACTIVE"] == 1
    phases = {name: n for name, n in scrape(service).items() if "mlrun_runs" in name and n}
    assert phases == {"mlrun_runs FAILED": 1, "mlrun_runs CANCELLED": 1}
    assert fetch(service, "/healthz")[0] == fetch(service, "/readyz")[0] == 200
    log = service.log_file.read_text()
    entries = [json.loads(line) for line in log.splitlines()]
    changes = [(each["run"], each["phase"]) for each in entries if "phase" in each]
    assert changes == [
        *((managed.name, phase) for phase in ("ACCEPTED", "CREATED", "ACTIVE", "FAILED")),
        (tracked.name, "CANCELLED"),
    ]
    assert "hunter2" not in log
    assert service.token not in log


def test_the_lags_grow_while_the_database_is_held_up(tmp_path):
    with contextlib.closing(Service(tmp_path / "data", *MONITORED).start()) as service:
        run = service.create(spec=counting(tmp_path / "launches"))
        wait_for(lambda: service.log_lines(run), "output")

        with contextlib.closing(sqlite3.connect(service.data_dir / "output.db")) as obstacle:
            obstacle.execute("BEGIN IMMEDIATE")
            wait_for(lambda: scrape(service)["mlrun_archive_lag_seconds"] > 0.5, "archive lag")
            # Its driver now waits for the last output, so it cannot act on a change.
            (tmp_path / "launches.done").touch()
            service.wait_until(run, lambda now: now.status.attempts[0].outcome)

            def is_lagging():
                service.update(Run(name=run.name, run_set=service.get(run).run_set + "x"))
                return scrape(service)["mlrun_reconcile_lag_seconds"] > 0.5

            wait_for(is_lagging, "reconcile lag")

        service.wait_until_finished(run)

        def has_caught_up():
            after = scrape(service)
            return after["mlrun_archive_lag_seconds"] == after["mlrun_reconcile_lag_seconds"] == 0

        # The driver tidies up for a moment after the final phase.
        wait_for(has_caught_up, "both lags to be zero")


def test_a_taken_metrics_port_is_refused(service, tmp_path):
    flags = ("--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--metrics-listen", service.address)

    assert "--metrics-listen: cannot listen" in command(*flags, status=1)


@pytest.mark.postgres
def test_replicas_are_ready_while_one_leads(tmp_path):
    with (
        contextlib.closing(Postgres()) as postgres,
        contextlib.closing(
            Replicas(tmp_path, postgres, "--backend", "kubernetes", *MONITORED)
        ) as replicas,
    ):
        both = replicas.add(), replicas.add()

        def wait_until_readiness(status):
            wait_for(lambda: all(fetch(each, "/readyz")[0] == status for each in both), status)

        wait_until_readiness(200)
        assert [scrape(each)["mlrun_leader"] for each in both] == [1, 0]
        assert ["mlrun_runs ACTIVE" in scrape(each) for each in both] == [True, False]

        postgres.stop()
        wait_until_readiness(503)
        assert [fetch(each, "/healthz")[0] for each in both] == [200, 200]

        postgres.start()
        wait_until_readiness(200)
        assert sum(scrape(each)["mlrun_leader"] for each in both) == 1


@pytest.mark.postgres
def test_the_sdks_streams_go_on_when_the_leader_stops(tmp_path, postgres):
    """Promises whole-logs and ordered-watch."""
    with contextlib.closing(Replicas(tmp_path, postgres)) as replicas:
        leader, standby = replicas.add(), replicas.add()
        with Client(standby.address, token=standby.token) as client, client_of(leader) as direct:
            run = client.create()
            logs, events = client.logs(run, follow=True), client.watch(run)
            points = client.metrics.follow(run, "loss")
            direct.append_logs(run, "first\n")
            direct.metrics.write(run, {"loss": -1})
            assert next(logs).text == "first\n"
            assert list(next(points).values) == [-1]
            next(events)

            stopping = threading.Thread(target=leader.stop)
            for number in range(40):
                if number == 10:
                    stopping.start()
                client.append_logs(run, f"{number}\n")
                client.metrics.write(run, {"loss": number})
                client.label(run, {"n": str(number)})
            stopping.join()
            client.label(run, {"n": "40"})
            client.cancel(run)

            assert leader.process.returncode == 0
            assert "".join(each.text for each in logs).split() == [str(n) for n in range(40)]
            assert [value for each in points for value in each.values] == list(range(40))
            labels = [int(next(events).machine_learning_run.labels["n"]) for _ in range(41)]
            assert labels == list(range(41))
