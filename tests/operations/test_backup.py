import contextlib
import itertools
import sqlite3
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mlrun_api.v1 import metrics_pb2, metrics_pb2_grpc, runs_pb2
from mlrun_service.backup import back_up, restore_backup
from tests.blobs.helpers import client_of
from tests.contract.programs import outcomes
from tests.operations.support import MONITORED, assert_whole_count, command, counting, scrape
from tests.support.errors import refused
from tests.support.service import PARENT, Run, Service
from tests.support.waiting import wait_for


class OnSqlite:
    def __init__(self, tmp_path):
        self.service = Service(tmp_path / "data", *MONITORED).start()
        self._backup = tmp_path / "backup"

    def back_up(self):
        back_up(self.service.data_dir, self._backup)

    def restore(self):
        self.service.kill()
        restore_backup(self._backup, self.service.data_dir)
        self.service.start()


class OnPostgres:
    """The commands are those of docs/operations.md, under an ordinary role."""

    def __init__(self, tmp_path, postgres):
        self._postgres = postgres
        self._dump = tmp_path / "mlrun.dump"
        self._url = self._new_database()
        self.service = Service(tmp_path / "data", *MONITORED, "--database", self._url).start()

    def _run(self, program, *arguments):
        subprocess.run([self._postgres.programs / program, *arguments], check=True)

    def _new_database(self):
        url = self._postgres.new_database()
        name = url.rpartition("/")[2]
        own = f"CREATE ROLE {name} LOGIN; ALTER DATABASE {name} OWNER TO {name}"
        self._run("psql", "-Xqc", own, url)
        return url.replace("mlrun@", f"{name}@")

    def back_up(self):
        self._run("pg_dump", "--format=custom", f"--file={self._dump}", self._url)

    def restore(self):
        self.service.kill()
        self.service.flags[-1] = url = self._new_database()
        self._run("pg_restore", "--no-owner", "--single-transaction", f"--dbname={url}", self._dump)
        self.service.start()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def site(request, tmp_path):
    if request.param == "sqlite":
        made = OnSqlite(tmp_path)
    else:
        made = OnPostgres(tmp_path, request.getfixturevalue("postgres"))
    with contextlib.closing(made.service):
        yield made


def test_a_backup_taken_under_writes_is_one_instant(tmp_path):
    """Promise durable. Each round writes to both files and the blobs, in a known order."""
    rounds = []
    with contextlib.closing(Service(tmp_path / "data").start()) as service:
        spec = {"command": ["sh", "-c", "echo ${#KEY}"], "secrets": {"KEY": "12345678"}}
        with_secret = service.wait_until_finished(service.create(spec=spec))
        run = service.create()

        def write():
            with client_of(service) as client:
                for number in itertools.takewhile(lambda _: None not in rounds, itertools.count()):
                    client.label(run, {"round": str(number)})
                    client.append_logs(run, f"{number}\n")
                    (tmp_path / "model").write_text(str(number))
                    client.artifacts.upload(run, tmp_path / "model")
                    rounds.append(number)

        with ThreadPoolExecutor() as pool:
            writing = pool.submit(write)
            try:
                wait_for(lambda: len(rounds) > 2, "writes")
                before = rounds[-1]
                command("backup", tmp_path / "backup", "--data-dir", service.data_dir)
            finally:
                rounds.append(None)
            writing.result()

    command("--data-dir", tmp_path / "new", "restore", tmp_path / "backup")

    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o700
    with (
        contextlib.closing(Service(tmp_path / "new").start()) as restored,
        client_of(restored) as client,
    ):
        assert restored.token == service.token
        label = int(restored.get(run).labels["round"])
        lines = [int(line) for line in restored.log_lines(run)]
        model = int(client.artifacts.download(run, "model", to=tmp_path / "copy").read_text())
        assert lines == list(range(len(lines)))
        assert before <= model <= lines[-1] <= label <= model + 1
        assert restored.log_lines(client.wait(client.rerun(with_secret))) == ["8"]


def test_mistakes_are_refused_and_lose_nothing(tmp_path):
    data, backup = tmp_path / "data", tmp_path / "backup"
    with contextlib.closing(Service(data).start()) as service:
        back_up(data, backup)
        later = service.create()
        assert "not empty" in command("backup", backup, "--data-dir", data, status=1)
        assert "is using the data dir" in command("restore", backup, "--data-dir", data, status=1)
    assert "pg_dump" in command("backup", tmp_path / "b", "--data-dir", tmp_path, status=1)
    assert "not a whole backup" in command("restore", tmp_path, "--data-dir", data, status=1)

    aside = restore_backup(backup, data)
    with contextlib.closing(sqlite3.connect(aside / "runs.db")) as replaced:
        assert replaced.execute("SELECT uid FROM runs").fetchall() == [(later.uid,)]

    (backup / "output.db").write_bytes((backup / "output.db").read_bytes()[:9000])
    assert "nothing was changed" in command("restore", backup, "--data-dir", data, status=1)


def test_cursors_from_after_the_backup_skip_nothing(site):
    """Promises ordered-watch and whole-logs."""
    service = site.service
    runs = with_output, without = service.create(), service.create()

    def write(run, values):
        with client_of(service) as client:
            for value in values:
                client.label(run, {"value": str(value)})
                client.append_logs(run, f"{value}\n")
                client.metrics.write(run, {"loss": value})

    def watch_points(run, **fields):
        request = metrics_pb2.WatchMetricsRequest(run=run.name, **fields)
        return metrics_pb2_grpc.MetricServiceStub(service.channel).WatchMetrics(request)

    def watch(**fields):
        request = runs_pb2.WatchMachineLearningRunsRequest(parent=PARENT, **fields)
        return next(service.runs.WatchMachineLearningRuns(request, timeout=60))

    write(with_output, [0])
    site.back_up()
    cursors = []
    for run in runs:
        write(run, [1, 2])
        *_, last_line = service.stream_logs(run)
        cursors.append((last_line.cursor, next(watch_points(run, only_new=True)).cursor))
    lost_event = watch().cursor

    site.restore()

    fresh = watch().cursor
    for run, (line_cursor, point_cursor) in zip(runs, cursors, strict=True):
        write(run, [3, 4, 5, 6])
        service.call("Cancel", run)
        assert service.log_lines(run, cursor=line_cursor) == ["3", "4", "5", "6"]
        messages = watch_points(run, cursor=point_cursor)
        assert [v for each in messages for s in each.series for v in s.values] == [3, 4, 5, 6]
    assert service.log_lines(with_output)[:2] == ["0", "3"]
    assert service.get(without).metrics.series["loss"].count == 4
    with refused("OUT_OF_RANGE", reason="CURSOR_EXPIRED"):
        watch(cursor=lost_event)
    service.kill()
    service.start()
    assert watch(cursor=fresh).machine_learning_run.labels["value"] == "3"


def test_work_from_after_the_backup_is_neither_swept_nor_launched_again(site, tmp_path):
    """Promises launch-once and no-orphans."""
    service = site.service
    names = ("steady", "next", "far", "no-retries", "hog", "queued", "unknown")
    launches = {name: tmp_path / name for name in names}
    runs = {}

    def wait_for_attempt(name, number):
        file = launches[name]
        wait_for(lambda: file.exists() and str(number) in file.read_text(), f"{name} to start")
        service.wait_until(runs[name], lambda now: now.run_phase == Run.ACTIVE)

    def start(name, **spec):
        runs[name] = service.create(name, spec=counting(launches[name]) | spec)

    def restart(name, number):
        service.call("Suspend", runs[name])
        service.call("Resume", runs[name])
        wait_for_attempt(name, number)

    for name in names[:4]:
        start(name, retries=0 if name == "no-retries" else 3)
    for name in names[:4]:
        wait_for_attempt(name, 1)
    for name in ("hog", "queued"):
        start(name, resources={"cpu": "4096"})
    wait_for_attempt("hog", 1)
    service.wait_until(runs["queued"], lambda now: now.status.reason == "QUEUED")
    site.back_up()
    service.call("Cancel", runs["hog"])
    start("unknown")
    for name, number in (("next", 2), ("far", 2), ("far", 3), ("no-retries", 2)):
        restart(name, number)
    for name in ("queued", "unknown"):
        wait_for_attempt(name, 1)
    before = {name: file.read_text() for name, file in launches.items()}

    try:
        site.restore()

        wait_for_attempt("next", 2)
        service.wait_until(runs["far"], lambda now: "attempt 3 exists" in now.status.message)
        assert outcomes(service.wait_until_finished(runs["no-retries"])) == ["LOST"]
        assert service.get(runs["queued"]).status.reason == "RESTORED"
        # A start sweeps at once.
        service.kill()
        service.start()
        wait_for(lambda: scrape(service)["mlrun_unknown_attempts"] == 4, "the report")
        assert f"{runs['unknown'].uid} is unknown" in service.log_file.read_text()
        assert all(is_running(launches[name]) for name in names if name != "hog")

        service.call("Resume", runs["queued"])
        service.call("Cancel", runs["far"])
        service.call("Delete", runs["no-retries"])
        service.call("Expunge", runs["no-retries"])
        service.wait_until_finished(runs["far"])
        service.kill()
        service.start()
        for name in ("far", "no-retries"):
            wait_for(lambda name=name: not is_running(launches[name]), f"{name} to be swept")
        assert is_running(launches["unknown"])
    finally:
        for name in names:
            (tmp_path / f"{name}.done").touch()

    for name in ("steady", "next", "queued"):
        run = service.wait_until_finished(runs[name])
        assert run.run_phase == Run.COMPLETED
        assert_whole_count(service.log_lines(run, attempt=len(run.status.attempts)))
    assert {name: file.read_text() for name, file in launches.items()} == before


def is_running(launches):
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return any(str(launches) in each for each in commands)
