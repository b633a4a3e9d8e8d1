"""Code goes into pods, and outputs come out, through the API server alone."""

import hashlib
import random
import subprocess
import sys
from pathlib import Path

import pytest

from mlrun_client import Client
from tests.contract.programs import HANG, outcomes
from tests.kubernetes.support import UNTIL_GATE_OPENS, away, open_gate, wait_for_reason
from tests.support.cluster import HELPER_IMAGE, IMAGE
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes


def client_of(backend):
    return Client(backend.service.address, token=backend.service.token)


def snapshot(backend, directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    with client_of(backend) as client:
        return client.artifacts.upload_snapshot(directory)


def artifacts(backend, run, directory):
    with client_of(backend) as client:
        client.artifacts.download(run, to=directory)
    files = (each for each in directory.rglob("*") if each.is_file())
    return {str(each.relative_to(directory)): each.read_text() for each in files}


def test_100_mb_of_code_reach_every_pod_from_the_command_line(backend, tmp_path):
    data = random.Random(0).randbytes(100_000_000)
    (tmp_path / "data.bin").write_bytes(data)
    (tmp_path / "train.sh").write_text("#!/bin/sh\necho $PWD $MLRUN_CODE_DIR $(sha1sum data.bin)\n")
    (tmp_path / "train.sh").chmod(0o755)
    mlrunctl = Path(sys.executable).with_name("mlrunctl")

    output = subprocess.check_output(
        [mlrunctl, "run", "--image", IMAGE, "--code", tmp_path, "--replicas", "2", "./train.sh"],
        env=backend.service.client_environment(),
        text=True,
    )

    assert output.count(f"/mlrun/code /mlrun/code {hashlib.sha1(data).hexdigest()}") == 2


def test_code_is_delivered_after_a_restart_and_each_attempt_gets_it_fresh(backend, admin, tmp_path):
    code = {
        "snapshot": snapshot(backend, tmp_path, {"a/file": b"sent\n"}),
        "mount_path": "/usr2/src",
    }
    (tmp_path / "a/file").write_text("edited later\n")
    held = {"volumes": [{"mount_path": "/hold", "config_map": "hold"}]}
    script = "pwd; cat a/file; echo changed > a/file; [ $MLRUN_ATTEMPT = 2 ]"
    run = backend.launch(script, code=code, kubernetes=held, retries=1)
    wait_for_reason(backend, run, "MISSING_CONFIG")

    with away(backend.service):
        admin.create("configmaps", "hold")
        pod = f"pods/{admin.pod(run)}"
        wait_for(lambda: "running" in str(admin.call("GET", pod)["status"]), "the init container")

    assert outcomes(backend.service.wait_until_finished(run)) == ["FAILED", "SUCCEEDED"]
    assert backend.service.log_lines(run) == ["/usr2/src", "sent"] * 2


def test_a_user_other_than_root_can_write_among_the_code_and_outputs(backend, tmp_path):
    program = """
import os
os.setuid(1234)
for path in ("a/file", "a/new", "new", os.environ["MLRUN_CHECKPOINT_DIR"] + "/new"):
    open(path, "a").close()
"""
    code = {"snapshot": snapshot(backend, tmp_path, {"a/file": b""})}

    assert outcomes(backend.finish(backend.python(program), code=code)) == ["SUCCEEDED"]


@pytest.mark.parametrize("output_dir", ["/results", "out/final", "etc"])
def test_the_outputs_of_all_replicas_are_merged_and_the_lowest_rank_wins(
    backend, tmp_path, output_dir
):
    """The last is a directory that the image has already."""
    script = f"""
        echo $MLRUN_RANK > {output_dir}/shared; cd "$MLRUN_OUTPUT_DIR"
        mkdir -p deep; echo own > deep/$MLRUN_RANK; ln -s /etc/passwd link"""

    run = backend.finish(script, roles={"worker": 2}, output_dir=output_dir, image=HELPER_IMAGE)

    assert (run.run_phase, run.status.attempts[0].output_error) == (Run.COMPLETED, "")
    files = artifacts(backend, run, tmp_path)
    assert {"shared": "0\n", "deep/0": "own\n", "deep/1": "own\n"}.items() <= files.items()
    assert "link" not in files
    backend.assert_nothing_left(run)


def test_what_a_cancelled_trainer_saves_is_collected(backend, tmp_path):
    code = {"snapshot": snapshot(backend, tmp_path / "code", {"out/sent": b"sent"})}
    script = "trap 'echo saved > out/model; exit' TERM; echo ready; sleep 600 & wait"
    run = backend.launch(script, code=code, output_dir="out", stop_grace={"seconds": 30})
    backend.wait_for_lines(run, "ready")

    backend.service.call("Cancel", run)

    assert backend.service.wait_until_finished(run).run_phase == Run.CANCELLED
    assert artifacts(backend, run, tmp_path / "got") == {"model": "saved\n", "sent": "sent"}


def test_outputs_that_went_with_a_pod_are_reported(backend, admin):
    run = backend.launch(f"touch /out/model; {HANG}", output_dir="/out")
    backend.wait_for_lines(run, "ready")

    admin.delete(f"pods/{admin.pod(run)}")

    error = backend.service.wait_until_finished(run).status.attempts[0].output_error
    assert "worker-0" in error


def test_a_pod_holds_its_outputs_only_until_the_deadline(harness, start_backend):
    harness.policy_file.write_text("output_hold_seconds: 6\n")
    backend = start_backend()
    run = backend.launch(f"{UNTIL_GATE_OPENS}; touch /out/model", output_dir="/out")
    backend.wait_for_lines(run, "ready")
    pod = f"pods/{harness.admin.pod(run)}"

    with away(backend.service):
        open_gate(backend, run)
        wait_for(lambda: harness.admin.call("GET", pod)["status"]["phase"] == "Succeeded")

    run = backend.service.wait_until_finished(run)
    assert run.run_phase == Run.COMPLETED
    assert "stopped holding" in run.status.attempts[0].output_error
