"""`buf generate` makes stubs with which the Go and TypeScript programs build and work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.generate_stubs import copy_google_protos
from tests.support.service import Run, clean_environment
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.tools, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]
# Where Debian's golang-*-dev packages are. Nothing is downloaded.
GO_LIBRARIES = "/usr/share/gocode"
GENERATED = ("clients/go/gen", "clients/node/src/gen")

PRINT_AROUND_A_GATE = """
import os, sys, time
for number in range(2000):
    while number == 1000 and not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
    print("line", number)
"""


def run(*command, cwd, **env):
    done = subprocess.run(
        command, cwd=cwd, env=clean_environment() | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of the sources inside a GOPATH, with fresh stubs."""
    root = tmp_path_factory.mktemp("gopath") / "src/mlrun-service"
    copy_google_protos()
    built = shutil.ignore_patterns("node_modules", "gen", "dist")
    for directory in ("protos", "build/googleapis", "clients/go", "clients/node"):
        shutil.copytree(CHECKOUT / directory, root / directory, ignore=built)
    for file in ("buf.yaml", "buf.gen.yaml"):
        shutil.copy(CHECKOUT / file, root)
    modules = CHECKOUT / "clients/node/node_modules"
    assert modules.is_dir(), "Run `npm ci --prefix clients/node` first."
    (root / "clients/node/node_modules").symlink_to(modules)
    run("buf", "generate", cwd=root)
    return root


@pytest.fixture(scope="module", params=["go", "node"])
def program(request, tree):
    directory = tree / "clients" / request.param
    if request.param == "node":
        run("npm", "run", "build", cwd=directory, npm_config_update_notifier="false")
        return "node", ["node", str(directory / "dist/main.js")]
    path = f"{tree.parents[1]}{os.pathsep}{GO_LIBRARIES}"
    run("go", "build", "-o", "client", cwd=directory, GO111MODULE="off", GOPATH=path, GOFLAGS="")
    return "go", [str(directory / "client")]


def test_each_languages_own_template_makes_the_same_stubs(tree):
    def stubs():
        files = (file for each in GENERATED for file in (tree / each).rglob("*.*"))
        return {file: file.read_bytes() for file in files}

    from_root = stubs()
    for directory in GENERATED:
        shutil.rmtree(tree / directory)
    for language in ("go", "node"):
        run("buf", "generate", "--template", f"clients/{language}/buf.gen.yaml", cwd=tree)
    assert stubs() == from_root != {}


def test_it_resumes_its_logs_and_loses_no_edit(program, service, relay, tmp_path):
    """Promises whole-logs and no-lost-update, through another language's stubs."""
    language, command = program
    out, err, gate = tmp_path / "out", tmp_path / "err", tmp_path / "gate"
    env = clean_environment() | {"MLRUN_ADDRESS": relay.address, "MLRUN_TOKEN": service.token}
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen(
            [*command, sys.executable, "-c", PRINT_AROUND_A_GATE, gate],
            env=env,
            stdout=stdout,
            stderr=stderr,
        )
    try:
        wait_for(lambda: "line 999\n" in out.read_text() or process.poll(), "the first half")
        assert process.poll() is None, err.read_text()
        created = Run(name=err.read_text().split()[1], labels={"team": "vision"})
        service.update(created, "labels.team")
        relay.cut()
        gate.touch()
        assert process.wait(timeout=120) == 0, err.read_text()
    finally:
        process.kill()

    assert out.read_text() == "".join(f"line {number}\n" for number in range(2000))
    assert "the stream broke" in err.read_text()
    assert "etag conflict" in err.read_text()
    assert service.get(created).labels == {"team": "vision", "client": language}


@pytest.mark.parametrize(("token", "message"), [(None, "FAILED: "), ("wrong", "no valid token")])
def test_it_reports_a_failure(program, service, token, message):
    env = {"MLRUN_ADDRESS": service.address, "MLRUN_TOKEN": token or service.token}
    done = subprocess.run(
        [*program[1], "false"], env=clean_environment() | env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert "resuming" not in done.stderr
