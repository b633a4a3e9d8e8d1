import os
import uuid

import pytest
from click.testing import CliRunner

from mlrun_client import Client
from mlrun_client.cli import mlrunctl
from tests.support.git_server import GitServer


@pytest.fixture
def client(service, monkeypatch, tmp_path):
    """A client in a project and a directory of its own, to which the environment points too."""
    for name in [name for name in os.environ if name.startswith("MLRUN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLRUN_ADDRESS", service.address)
    monkeypatch.setenv("MLRUN_HOME", str(service.data_dir))
    monkeypatch.setenv("MLRUN_PROJECT", f"p{uuid.uuid4().hex[:12]}")
    monkeypatch.chdir(tmp_path)
    with Client() as made:
        yield made


@pytest.fixture
def ctl(client):
    def invoke(*arguments, code=0):
        result = CliRunner().invoke(mlrunctl, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def git(tmp_path):
    with GitServer(tmp_path / "git") as server:
        yield server
