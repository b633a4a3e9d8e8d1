"""Where a local replica starts, and what it does and does not inherit."""

import io
import json
import os
import signal
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
import yaml

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.base import LaunchRejected, OutputsLost
from tests.contract.programs import HANG

PRINT_ENVIRONMENT = [sys.executable, "-Sc", "import json, os; print(json.dumps(dict(os.environ)))"]


async def environment(local, inputs=None, **spec):
    [line] = await local.lines(await local.launch(PRINT_ENVIRONMENT, inputs, **spec))
    return json.loads(line)


def write_snapshot(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))


async def test_a_run_gets_the_callers_environment_and_none_of_the_services(local, monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "the service's")
    caller = {"PATH": "/callers", "MLRUN_TOKEN": "t", "A": "caller", "B": "caller", "RANK": "9"}

    env = await environment(
        local, {"caller_environment": caller}, env={"B": "spec"}, framework="PYTORCH"
    )
    minimal = await environment(local)

    assert [env[name] for name in ("PATH", "A", "B", "RANK")] == ["/callers", "caller", "spec", "0"]
    assert minimal["PATH"] == os.environ["PATH"]
    assert not {"MLRUN_TOKEN", "SERVICE_PASSWORD"} & {*env, *minimal}


async def test_secrets_and_the_callers_environment_are_in_no_file_or_command_line(local):
    inputs = {"secrets": {"KEY": "hunter2"}, "caller_environment": {**os.environ, "A": "hunter2"}}
    plan = await local.launch(HANG, inputs)
    [replica] = await local.wait_until(plan, lambda seen: seen.all_started)
    await local.printed(plan, "ready")

    process = psutil.Process(int(replica.workload))
    supervisor = process.parent()

    assert process.environ()["KEY"] == "hunter2"
    assert "hunter2" not in str([process.cmdline(), supervisor.cmdline(), supervisor.environ()])
    files = [path for path in local.directory.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


async def test_no_descriptor_or_ignored_signal_of_the_service_is_inherited(local, tmp_path):
    program = """
import os, signal
print([fd for fd in range(3, 256) if os.path.exists(f"/dev/fd/{fd}")], os.read(0, 1))
print(signal.getsignal(signal.SIGHUP).name)
signal.pause()
"""
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with (tmp_path / "service.lock").open("w") as lock:
        os.set_inheritable(lock.fileno(), True)
        plan = await local.launch([sys.executable, "-Sc", program])
    signal.signal(signal.SIGHUP, before)

    assert "[] b''\nSIG_DFL" in await local.printed(plan, "SIG_")
    [replica] = await local.wait_until(plan, lambda seen: seen.all_started)
    supervisor = psutil.Process(int(replica.workload)).parent()
    assert lock.name not in [file.path for file in supervisor.open_files()]
    assert supervisor.ppid() != os.getpid()


async def test_a_run_works_in_the_callers_directory_and_its_outputs_are_found(local, tmp_path):
    plan = await local.launch(
        'pwd; echo weights > "$MLRUN_OUTPUT_DIR/model"; echo "$MLRUN_OUTPUT_DIR"',
        local={"working_dir": str(tmp_path)},
        output_dir="out/final",
    )

    assert await local.lines(plan) == [str(tmp_path), str(tmp_path / "out/final")]
    outputs = await local.backend.fetch_outputs(plan, tmp_path / "unused")
    await local.backend.release(plan.key)
    await local.backend.forget(plan.key.uid)
    assert (outputs / "model").read_text() == "weights\n"


async def test_outputs_that_the_run_removed_are_reported_lost(local, tmp_path):
    plan = await local.launch("rmdir out", output_dir="out")
    await local.ended(plan)

    with pytest.raises(OutputsLost, match="does not exist"):
        await local.backend.fetch_outputs(plan, tmp_path)


async def test_a_missing_working_directory_is_named_and_not_created(local, tmp_path):
    gone = tmp_path / "gone"

    plan = await local.launch("true", local={"working_dir": str(gone)}, output_dir="out")

    [replica] = await local.ended(plan)
    assert replica.cause == Replica.NOT_STARTED
    assert f"{gone} does not exist" in replica.message
    assert not gone.exists()


async def test_each_attempt_starts_in_a_fresh_copy_of_the_snapshot(local, tmp_path):
    script = '#!/bin/sh\ncat data/text; [ "$MLRUN_CODE_DIR" = "$PWD" ] && echo edited > data/text\n'
    write_snapshot(tmp_path / "code", {"train.sh": script, "data/text": "submitted\n"})
    first = local.plan(["./train.sh"], snapshot="code", local={"working_dir": str(tmp_path)})

    for plan in (first, local.next_attempt(first)):
        assert await local.lines(await local.launch(plan)) == ["submitted"]
        assert (await local.ended(plan))[0].exit_code == 0


async def test_paths_under_the_mount_path_lead_to_the_snapshot(local, tmp_path):
    write_snapshot(tmp_path / "code", {"text": "found\n"})
    script = """
        cat /code/current/text "$CODE_PATH/current/text" "${CODE_PATH}/current/text" "$FILE"
        echo /code/current2 /my/code/current ${UNSET}/code/current"""

    plan = await local.launch(
        script,
        snapshot="code",
        code={"mount_path": "/code/current/"},
        env={"CODE_PATH": "/code", "FILE": "/code/current/text"},
    )

    untouched = "/code/current2 /my/code/current /code/current"
    assert await local.lines(plan) == ["found"] * 4 + [untouched]


async def test_a_snapshot_cannot_write_outside_its_directory(local, tmp_path):
    write_snapshot(tmp_path / "code", {"../escaped": "text"})

    with pytest.raises(LaunchRejected, match="snapshot"):
        await local.launch("true", snapshot="code")

    assert list(tmp_path.rglob("escaped")) == []
    assert list((local.directory / "attempts").iterdir()) == []


async def test_checkpoints_last_until_the_run_is_forgotten(local):
    script = 'cd "$MLRUN_CHECKPOINT_DIR"; mkdir sub; touch sub/saved; chmod 500 sub; pwd'
    plan = await local.launch(script)
    [directory] = await local.lines(plan)

    await local.backend.release(plan.key)
    assert Path(directory, "sub/saved").exists()
    await local.backend.forget(plan.key.uid)
    assert not Path(directory).exists()


async def test_a_preview_shows_each_replica_and_starts_nothing(local):
    plan = local.plan(["train", "yes"], replicas=2, framework="PYTORCH", secrets={"KEY": ""})

    preview = yaml.safe_load(local.backend.admission.preview(plan))

    second = preview["replicas"]["worker-1"]
    assert second["command"] == ["train", "yes"]
    assert (second["env"]["RANK"], second["env"]["KEY"]) == ("1", "(secret)")
    assert list(local.directory.rglob("*")) == [local.directory / "attempts"]
