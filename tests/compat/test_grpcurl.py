"""Real grpcurl, with reflection and no proto files."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.service import clean_environment

pytestmark = pytest.mark.tools

RUNS = "mlrun_api.v1.MachineLearningRunService"


@pytest.fixture
def grpcurl(service):
    def start(method, **request):
        header = ["-expand-headers", "-H", "authorization: Bearer ${TOKEN}"]
        return subprocess.Popen(
            ["grpcurl", "-plaintext", *header, "-d", json.dumps(request), service.address, method],
            env=clean_environment() | {"TOKEN": service.token},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def next_message(process):
    text = ""
    for line in process.stdout:
        text += line
        if line == "}\n":
            return json.loads(text)
    assert process.wait() == 0, text
    return None


def reply(process):
    with process:
        return next_message(process)


def test_it_creates_updates_and_follows_a_run(grpcurl, tmp_path):
    gate = tmp_path / "gate"
    script = f"echo before; until [ -e {gate} ]; do sleep 0.05; done; echo after"
    wanted = {"spec": {"command": ["sh", "-c", script]}}
    name = reply(grpcurl(f"{RUNS}/CreateMachineLearningRun", machine_learning_run=wanted))["name"]

    with grpcurl("mlrun_api.v1.LogService/StreamLogs", run=name, follow=True) as follower:
        texts = (
            each["text"] for each in iter(lambda: next_message(follower), None) if "text" in each
        )
        assert next(texts) == "before\n"
        gate.touch()
        assert list(texts) == ["after\n"]

    finished = reply(grpcurl(f"{RUNS}/GetMachineLearningRun", name=name))
    assert finished["run_phase"] == "COMPLETED"
    edit = {
        "machine_learning_run": {"name": name, "etag": finished["etag"], "labels": {"team": "cv"}},
        "update_mask": {"paths": ["labels.team"]},
    }
    assert reply(grpcurl(f"{RUNS}/UpdateMachineLearningRun", **edit))["labels"] == {"team": "cv"}
    stale = grpcurl(f"{RUNS}/UpdateMachineLearningRun", **edit).communicate()[0]
    assert "Code: Aborted" in stale
    assert '"reason": "STALE_ETAG"' in stale


def test_it_describes_every_service_without_a_token(service):
    described = subprocess.run(
        ["grpcurl", "-plaintext", service.address, "describe"], capture_output=True, text=True
    )
    assert described.returncode == 0, described.stderr
    for method in ("CreateMachineLearningRun", "StreamLogs", "Check"):
        assert f"rpc {method} " in described.stdout


def test_the_manuals_commands_work(service):
    page = (Path(__file__).parents[2] / "docs/other-languages.md").read_text()
    [commands] = re.findall(r"```console\n(grpcurl.*?)```", page, re.DOTALL)
    env = service.client_environment() | {"MLRUN_TOKEN": service.token}

    printed = subprocess.check_output(["sh", "-ec", commands], env=env, text=True)

    assert '"text": "hello\\n"' in printed
    assert '"team": "vision"' in printed
