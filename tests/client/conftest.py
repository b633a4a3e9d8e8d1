import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from mlrun_client import Client
from mlrun_client.cli import local_service, mlrunctl
from tests.client.relay import Relay


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    """Each test has its own project, directory and home, whatever the developer has set."""
    for name in [name for name in os.environ if name.startswith("MLRUN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLRUN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLRUN_PROJECT", f"p{uuid.uuid4().hex[:12]}")
    monkeypatch.setenv("MLRUN_LISTEN", "127.0.0.1:0")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def client(service, own_settings, monkeypatch):
    """A client of the shared service, to which it also points the environment."""
    monkeypatch.setenv("MLRUN_ADDRESS", service.address)
    monkeypatch.setenv("MLRUN_HOME", str(service.data_dir))
    with Client() as made:
        yield made


@pytest.fixture
def home(own_settings):
    """The test's home, whose service is stopped afterwards."""
    path = Path(os.environ["MLRUN_HOME"])
    yield path
    local_service.stop(path)


@pytest.fixture
def relay(service):
    made = Relay(service.address)
    yield made
    made.close()


@pytest.fixture
def ctl(client):
    """Runs mlrunctl in this process, and checks its exit code."""

    def invoke(*arguments, code=0, input=None):
        result = CliRunner().invoke(mlrunctl, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def spawn():
    """Starts mlrunctl as a process."""
    processes = []

    def start(*arguments, **settings):
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "mlrun_client.cli", *arguments]
        processes.append(subprocess.Popen(command, **piped | settings))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
