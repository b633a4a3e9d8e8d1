"""The Dockerfile's build stage, run in a scratch directory, since no builder is assumed."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cluster import CHECKOUT
from tests.support.service import clean_environment

pytestmark = [pytest.mark.tools, pytest.mark.timeout(600)]


def test_the_build_stage_installs_a_whole_service_from_pinned_packages(tmp_path):
    dockerfile = (CHECKOUT / "deploy/Dockerfile").read_text().replace("\\\n", "")
    context, prefix = tmp_path / "context", tmp_path / "opt"
    context.mkdir()
    for path in re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (CHECKOUT / path).is_dir() else shutil.copy)(
            CHECKOUT / path, context / path
        )
    env = clean_environment()
    env.pop("PYTHONPATH", None)

    def run(*command):
        done = subprocess.run(command, cwd=context, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    install = re.search(r"^RUN (.*pip install.*)", dockerfile, re.MULTILINE)[1]
    install = install.replace("python3", sys.executable).replace("/opt/mlrun", str(prefix))
    run("sh", "-c", install.replace("--no-cache-dir", "--no-compile"))
    shutil.rmtree(context)
    context.mkdir()

    *_, program = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    usage = run(prefix / "bin" / program, "--help")
    assert all(variable in usage for variable in re.findall(r"MLRUN_\w+", dockerfile))
    modules = ["server", "election", "store.cloud_objects", "backends.kubernetes.cluster"]
    run(prefix / "bin/python", "-c", ";".join(f"import mlrun_service.{each}" for each in modules))
    installed = run(prefix / "bin/pip", "freeze", "--exclude", "mlrun-service").splitlines()
    assert set(installed) - set((CHECKOUT / "constraints.txt").read_text().splitlines()) == set()
