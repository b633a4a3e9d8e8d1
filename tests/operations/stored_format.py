"""Saves what this release stores, for later releases to open.

    python -m tests.operations.stored_format

Run it for each release that changes the format, and never edit or remake an older release's.
"""

import contextlib
import importlib.metadata
import math
import shutil
import socket
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path

from mlrun_service.control.callers import digest_of
from tests.blobs.helpers import client_of, write
from tests.support.service import Run, Service
from tests.support.waiting import wait_for

SAVED = Path(__file__).parent / "stored_formats"
KEY = "a dummy key, only for these saved databases"
TOKEN = "a-dummy-token-only-for-these-saved-databases"
HISTORIES = ("runs", "output")


def unpack(saved, data_dir):
    shutil.copytree(saved / "objects", data_dir / "blobs/objects")
    (data_dir / "secret.key").write_text(KEY)
    for history in HISTORIES:
        with contextlib.closing(sqlite3.connect(data_dir / f"{history}.db")) as database:
            database.executescript((saved / f"{history}.sql").read_text())


def _populate(service, client, scratch):
    def launch(run_id, script, **spec):
        return service.create(run_id, spec={"command": ["sh", "-c", script], **spec})

    client.wait(launch("completed", "echo done"))
    client.wait(launch("failed", "echo mlrun-metric step=2 loss=nan; exit 3", retries=1))
    code = client.artifacts.upload_snapshot(write(scratch / "code", {"greeting": "hello\n"}))
    suspended = launch(
        "suspended",
        "cat greeting; echo ${#KEY}; [ $MLRUN_ATTEMPT = 2 ] || exec sleep 600",
        secrets={"KEY": "a dummy secret"},
        code={"snapshot": code},
    )
    wait_for(lambda: len(service.log_lines(suspended)) == 2, "output")
    client.suspend(suspended)
    service.wait_until(suspended, lambda now: now.status.attempts[0].HasField("end_time"))
    tracked = service.create(
        "tracked",
        run_phase=Run.ACTIVE,
        labels={"team": "vision"},
        configs={"user_configs": {"lr": "0.01"}},
    )
    client.append_logs(tracked, "première\nunfinished")
    client.metrics.write(tracked, {"loss": [step / 4 for step in range(5000)]})
    client.metrics.write(tracked, {"loss": math.inf, "accuracy": 0.5})
    client.artifacts.upload(tracked, write(scratch / "out", {"model": "weights"}) / "model")
    client.delete(service.create("deleted"), force=True)
    client.tokens.create("reader", "viewer", lifetime=timedelta(days=3650))


def _without_this_machine(body):
    run = Run.FromString(body)
    for attempt in run.status.attempts:
        for replica in attempt.replicas:
            replica.host = "host"
    if run.artifacts.location:
        run.artifacts.location = "file:///data/blobs/objects"
    body = run.SerializeToString()
    assert socket.gethostname().encode() not in body
    assert tempfile.gettempdir().encode() not in body
    return body


def main():
    saved = SAVED / importlib.metadata.version("mlrun-service")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        service = Service(write(scratch / "data", {"secret.key": KEY})).start()
        try:
            with client_of(service) as client:
                _populate(service, client, scratch)
        finally:
            service.stop()
        shutil.copytree(service.data_dir / "blobs/objects", saved / "objects")
        for history in HISTORIES:
            with contextlib.closing(sqlite3.connect(service.data_dir / f"{history}.db")) as file:
                if history == "runs":
                    file.create_function("scrub", 1, _without_this_machine)
                    for table in ("run_bodies", "run_events"):
                        file.execute(f"UPDATE {table} SET body = scrub(body)")
                    file.execute("UPDATE tokens SET digest = ?", [digest_of(TOKEN)])
                (saved / f"{history}.sql").write_text("\n".join(file.iterdump()) + "\n")


if __name__ == "__main__":
    main()
