"""Submarine's own notebook and specs, from the directory that MLRUN_TEST_SUBMARINE_DATA names."""

import ast
import json
import os
import re
from pathlib import Path

import pytest

from mlrun_client import Client, errors
from tests.support.cluster import CHECKOUT, IMAGE
from tests.support.git_server import GitServer
from tests.support.waiting import wait_for

# Each refused file, and the words by which docs/submarine.md gives the reason.
REFUSED = {
    "pt-mnist-patch-req.yaml": "replicas",
    "pytorch_job_req.json": "experimentHandlerSpec",
    "tf_mnist_req.json": "experimentHandlerSpec",
    "xgboost_job_req.json": "experimentHandlerSpec",
}


@pytest.fixture
def data():
    if not os.environ.get("MLRUN_TEST_SUBMARINE_DATA"):
        pytest.skip("MLRUN_TEST_SUBMARINE_DATA is not set")
    return Path(os.environ["MLRUN_TEST_SUBMARINE_DATA"])


@pytest.fixture(scope="module")
def own_settings():
    """The shared fixture would clear MLRUN_TEST_SUBMARINE_DATA."""


@pytest.mark.tools
def test_every_spec_is_valid_or_refused_for_a_documented_reason(data, harness, start_service):
    service = start_service(*harness.flags, "--image-alias=my-submarine-env=a:1", env=harness.env)
    specs = [path for path in (data / "submarine-specs").iterdir() if path.suffix]
    refusals = {}
    with Client(service.address, token=service.token) as client:
        for path in specs:
            try:
                assert client.create(path, on=harness.flags[1], validate_only=True).status.preview
            except errors.InvalidArgument as error:
                refusals[path.name] = error.field.rpartition(".")[2]

    assert len(specs) > 20
    assert refusals == REFUSED
    limits = (CHECKOUT / "docs/submarine.md").read_text().partition("## What is refused")[2]
    assert all(f"`{reason}`" in limits for reason in refusals.values())


def shape(value):
    """A reply's keys and nesting."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else None


def run_cell(source, variables):
    """Returns the value of a last expression, as a notebook shows it."""
    body = ast.parse(source).body
    last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), "cell", "exec"), variables)
    return last and eval(compile(ast.Expression(last.value), "cell", "eval"), variables)


@pytest.mark.frameworks
@pytest.mark.timeout(600)
def test_the_notebook_trains_with_a_parameter_server(data, backend, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("MLRUN_ADDRESS", backend.service.address)
    monkeypatch.setenv("MLRUN_HOME", str(backend.service.data_dir))
    monkeypatch.setenv("MLRUN_ON", backend.harness.flags[1])
    cells = json.loads((data / "submarine-notebook.ipynb").read_text())["cells"]
    variables, replies = {}, []

    with GitServer(tmp_path / "git") as git:
        git.commit({"train.py": (CHECKOUT / "examples/tensorflow_digits.py").read_text()})
        changes = {
            r"(?m)^import submarine$": "from mlrun_client import submarine",
            r"(?m)^from submarine\S+": "from mlrun_client.submarine",
            r"image='.*?'": f"image='{IMAGE}'",
            r"cmd='.*?'": f"cmd='{backend.harness.full_python} /code/current/train.py'",
            r"url='.*?'": f"url='{git.url()}'",
        }
        for cell in (cell for cell in cells if cell["cell_type"] == "code"):
            source = "".join(cell["source"])
            for pattern, replacement in changes.items():
                source = re.sub(pattern, replacement, source)
            if "list_experiments" in source:  # its author paused here, too
                client, id = variables["submarine_client"], variables["id"]
                wait_for(lambda: client.get_experiment(id)["runningTime"], timeout=300)  # noqa: B023
            reply = run_cell(source, variables)
            shown = [each["data"]["text/plain"] for each in cell["outputs"] if "data" in each]
            recorded = ast.literal_eval("".join(shown[0])) if shown else None
            assert shape(reply) == shape(recorded), source
            replies += [reply] if reply else []

    created, _, [running], deleted = replies
    assert [each["status"] for each in (created, running, deleted)] == [
        "Accepted",
        "Running",
        "Deleted",
    ]
    assert deleted["spec"]["spec"] == recorded_roles(cells)
    printed = capsys.readouterr().out
    assert "trains the weights on /job:ps/task:0" in printed
    assert "The logs of Pod mnist-dist-ps-0:" in printed
    assert float(re.search(r"final accuracy: ([\d.]+)%", printed)[1]) > 90
    backend.assert_nothing_left(client.client.get(id))


def recorded_roles(cells):
    outputs = (each for cell in cells for each in cell.get("outputs", []) if "data" in each)
    return ast.literal_eval("".join(next(outputs)["data"]["text/plain"]))["spec"]["spec"]
