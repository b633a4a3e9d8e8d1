"""Runs that start from an uploaded directory."""

import gzip
import os
import random
import subprocess

import grpc
import pytest

from mlrun_api.v1.artifacts_pb2 import UploadSnapshotRequest
from mlrun_client import errors
from tests.blobs.helpers import (
    client_of,
    copies,
    edit_database,
    expunge,
    output,
    sha256,
    stub,
    unique,
    write,
)
from tests.support.waiting import wait_for


def test_a_run_starts_in_its_snapshot(ctl, tmp_path):
    script = "#!/bin/sh\ncat link; ls -A . empty\n"
    code = write(tmp_path / "code", {"run.sh": script, "a/b": "é\n", ".gitignore": "*.log"})
    write(code, {"empty/x.log": "", ".git/config": ""})
    (code / "run.sh").chmod(0o700)
    (code / "link").symlink_to("a/b")
    printed = ctl("run", "--code", "code", "--", "./run.sh").stdout
    printed = printed.replace("[worker-0]", "").split()
    assert sorted(printed) == [".:", ".gitignore", "a", "empty", "empty:", "link", "run.sh", "é"]


def test_the_id_depends_only_on_the_files(client, tmp_path):
    one = write(tmp_path / "one", {"a": "1", "b/c": "2"})
    two = write(tmp_path / "two", {"b/c": "2", "a": "1"})
    os.utime(two / "a", (1, 1))
    (two / "a").chmod(0o600)
    first = client.artifacts.upload_snapshot(one)
    assert client.artifacts.upload_snapshot(two) == first
    (two / "a").chmod(0o700)
    assert client.artifacts.upload_snapshot(two) != first


def test_a_spec_file_names_a_directory_relative_to_itself(client, ctl, tmp_path):
    write(tmp_path, {"job/src/x": "right\n", "src/x": "wrong\n"})
    write(tmp_path, {"job/spec.yaml": "spec:\n  command: cat x\n  code: ./src\n"})
    assert output(client, client.create("job/spec.yaml")) == "right\n"
    assert ctl("run", "-f", "job/spec.yaml").stdout.endswith("right\n")


def test_files_edited_after_submitting_reach_no_attempt(client, tmp_path):
    script = f"""
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        cat version; echo spoiled > version; [ $MLRUN_ATTEMPT = 2 ]"""
    code = write(tmp_path / "code", {"run.sh": script, "version": "submitted\n"})
    run = client.create(command="sh run.sh", code=code, retries=1)
    write(tmp_path, {"code/version": "edited\n", "go": ""})
    assert output(client, run).split() == ["submitted", "submitted"]


@pytest.mark.tools
def test_a_hundred_megabytes(client, tmp_path):
    data = random.Random(1).randbytes(100_000_000)
    run = client.create(command="sha256sum data", code=write(tmp_path / "code", {"data": data}))
    assert output(client, run).split()[0] == sha256(data)
    expunge(client, run)


def test_too_much_is_refused_at_once_with_the_largest_files(client, tmp_path):
    code = write(tmp_path / "code", {"train.py": "", "data/big.bin": ""})
    os.truncate(code / "data/big.bin", 50 << 30)
    with pytest.raises(errors.InvalidArgument) as raised:
        client.create(command="true", code=code)
    for words in ("limit of 512.0 MiB", "data/big.bin (50.0 GiB)", ".gitignore"):
        assert words in str(raised.value)


def test_an_archive_from_tar_works_and_a_wrong_checksum_does_not(client, service, tmp_path):
    code = write(tmp_path / "code", {"x": "from tar\n"})
    data = gzip.compress(subprocess.check_output(["tar", "c", "-C", code, "."]))
    request = UploadSnapshotRequest(parent=client.connection.parent, data=data)
    snapshot = stub(service).UploadSnapshot(iter([request])).id
    assert snapshot == client.artifacts.upload_snapshot(code)
    request.sha256 = sha256(b"other")
    with pytest.raises(grpc.RpcError) as raised:
        stub(service).UploadSnapshot(iter([request]))
    assert raised.value.code() == grpc.StatusCode.DATA_LOSS


def test_knowing_a_digest_grants_nothing(client, service, tmp_path):
    snapshot = client.artifacts.upload_snapshot(write(tmp_path / "code", {"x": unique()}))
    refused = pytest.raises(errors.FailedPrecondition, match="has no snapshot")
    with client_of(service, project="strangers") as stranger, refused:
        stranger.create(command="cat x", code={"snapshot": snapshot})
    content = unique()
    client.artifacts.upload(client.create(), write(tmp_path, {"model": content}) / "model")
    with pytest.raises(errors.FailedPrecondition, match="has no snapshot"):
        client.create(command="true", code={"snapshot": sha256(content)})


def test_a_snapshot_goes_with_the_last_run_that_names_it(client, service, tmp_path):
    snapshot = client.artifacts.upload_snapshot(write(tmp_path / "code", {"x": unique()}))
    first, second = (client.create(command="true", code={"snapshot": snapshot}) for _ in "12")
    client.modify(client.wait(second), lambda run: run.labels.update(kept="no"))
    expunge(client, first)
    assert copies(service, snapshot)
    expunge(client, second)
    assert not copies(service, snapshot)


def test_a_run_that_never_started_keeps_its_snapshot_and_an_unused_one_expires(
    start_service, tmp_path
):
    service = start_service()
    with client_of(service) as client:
        used, unused = (
            client.artifacts.upload_snapshot(write(tmp_path / name, {"x": name}))
            for name in ("used", "unused")
        )
        whole_machine = {"cpu": os.cpu_count()}
        blocker = client.create(command="sleep 600", resources=whole_machine)
        service.wait_until(blocker, lambda run: run.run_phase == run.ACTIVE)
        queued = client.create(command="cat x", code={"snapshot": used}, resources=whole_machine)
        service.kill()
        # Days pass, and the crash came before the queued run's hold was written.
        edit_database(
            service,
            "DELETE FROM blob_holds WHERE expire_time IS NULL",
            "UPDATE blob_holds SET expire_time = 1",
        )
        service.start()
        wait_for(lambda: not copies(service, unused), "the unused snapshot to go")
        client.cancel(blocker)
        assert output(client, queued).strip() == "used"
