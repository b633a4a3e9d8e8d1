"""The unmodified npm package @google-cloud/hypercomputecluster."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from mlrun_service.api.google import schema
from tests.compat.test_google_alias import run_with_nan_loss
from tests.support.isolation import isolated
from tests.support.service import Run, clean_environment

pytestmark = pytest.mark.tools

DIRECTORY = Path(__file__).parent / "google_client"


@pytest.fixture
def package():
    path = DIRECTORY / "node_modules/@google-cloud/hypercomputecluster"
    assert path.is_dir(), "Run `npm ci --prefix tests/compat/google_client` first."
    return path


@isolated
def test_it_creates_pages_filters_updates_and_deletes(package, service):
    port = service.address.rpartition(":")[2]
    done = subprocess.run(
        ["node", DIRECTORY / "scenario.js", port, run_with_nan_loss(service).name],
        env=clean_environment() | {"MLRUN_TOKEN": service.token},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


def test_our_descriptors_agree_with_the_packages(package):
    theirs = json.loads((package / "build/protos/protos.json").read_text())
    for step in schema.PACKAGE.split("."):
        theirs = theirs["nested"][step]
    theirs = theirs["nested"]

    assert theirs["MachineLearningRuns"]["methods"].keys() == set(
        schema.RUNS_SERVICE.methods_by_name
    )
    for name, message in schema.RUNS_SERVICE.file.message_types_by_name.items():
        numbers = {key: field["id"] for key, field in theirs[name]["fields"].items()}
        if name == "OperationMetadata":
            del numbers["progress"]  # the steps of a change to a cluster
        assert {field.camelcase_name: field.number for field in message.fields} == numbers
        for enum in message.enum_types:
            values = theirs[name]["nested"][enum.name]["values"]
            assert {value.name: value.number for value in enum.values} == values


@isolated
def test_the_manuals_example_works(package, service):
    page = (Path(__file__).parents[2] / "docs/other-languages.md").read_text()
    [program] = re.findall(r"```js\n(.*?)```", page, re.DOTALL)

    name = subprocess.check_output(
        ["node", "--input-type=module"],
        input=program.replace("50051", service.address.rpartition(":")[2]),
        cwd=DIRECTORY,
        env=clean_environment() | {"MLRUN_TOKEN": service.token},
        text=True,
        timeout=150,
    )

    assert service.get(Run(name=name.strip())).display_name == "From Google's client"
