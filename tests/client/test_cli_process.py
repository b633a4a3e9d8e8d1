"""What only a real process shows: signals, pipes, imports and the background service."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors
from mlrun_client.cli import local_service
from tests.client.scripts import HANGS, python, until_exists


def test_ctrl_c_cancels_the_run_and_shows_its_last_words(client, spawn):
    script = "trap 'echo saved; exit 1' TERM; echo ready; sleep 600 & wait"
    process = spawn("run", "--name", "r", "sh", "-c", script)
    assert process.stdout.readline() == "[worker-0] ready\n"
    process.send_signal(signal.SIGINT)
    output, remarks = process.communicate()
    assert (process.returncode, output) == (130, "[worker-0] saved\n")
    assert "Run r was cancelled" in remarks
    assert client.get("r").run_phase == Run.CANCELLED


def test_a_second_ctrl_c_leaves_the_run_stopping(client, spawn, tmp_path, request):
    request.addfinalizer((tmp_path / "gate").touch)
    stubborn = "import signal; signal.signal(15, lambda *_: print('no')); print('ready')\n"
    command = python(stubborn + until_exists(tmp_path / "gate"))
    process = spawn("run", "--name", "r", "--stop-grace", "2m", *command)
    for line in ("ready", "no"):
        assert process.stdout.readline() == f"[worker-0] {line}\n"
        process.send_signal(signal.SIGINT)
    assert "Run r is still stopping" in process.communicate()[1]
    assert client.get("r").run_phase == Run.CANCELLING


def test_ctrl_c_on_a_follower_leaves_the_run_alone(client, spawn):
    run = client.create(run_id="r", command=HANGS)
    process = spawn("logs", "-f", "r")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "mlrunctl cancel r" in process.communicate()[1]
    assert process.returncode == 130
    assert client.cancel(run).run_phase == Run.CANCELLING


def test_a_broken_pipe_is_quiet(client, spawn):
    client.append_logs(client.create(run_id="r"), "line\n" * 100_000)
    process = spawn("logs", "r")
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_list_imports_nothing_heavy(client):
    command = [sys.executable, "-X", "importtime", "-m", "mlrun_client.cli", "list"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "grpc" in imported
    assert not imported & {"yaml", "rich", "psutil", "numpy", "pathspec", "mlrun_service"}


def test_commands_at_once_start_one_service(home, spawn):
    remarks = [each.communicate()[1] for each in [spawn("list"), spawn("list")]]
    assert all("No runs" in each for each in remarks), remarks
    assert sum("Started the local service" in each for each in remarks) == 1
    status = json.loads(spawn("server", "status", "--json").communicate()[0])
    assert os.getsid(status["pid"]) == status["pid"]
    assert "Stopped" in spawn("server", "stop").communicate()[0]
    assert spawn("server", "status").wait() == 1


def test_a_taken_port_is_avoided_and_the_token_stays_behind(home, monkeypatch):
    monkeypatch.delenv("MLRUN_LISTEN")
    monkeypatch.setenv("MLRUN_TOKEN", "for-another-service")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        monkeypatch.setattr(local_service, "DEFAULT_ADDRESS", f"127.0.0.1:{port}")
        owner = local_service.start(home)
    assert owner.address.port != port
    assert "MLRUN_TOKEN" not in psutil.Process(owner.pid).environ()


def test_a_service_that_cannot_start_is_quoted(home, monkeypatch):
    monkeypatch.setenv("MLRUN_LISTEN", "nonsense")
    with pytest.raises(errors.Unavailable, match=r"(?s)did not start.*nonsense"):
        local_service.start(home)
