"""Uploading, listing, downloading and freeing a run's files."""

import json
import os
import pty
import queue
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from mlrun_api.v1 import artifacts_pb2 as pb
from mlrun_client import AsyncClient, artifact_files, errors, progress
from tests.blobs.helpers import (
    client_of,
    copies,
    edit_database,
    expunge,
    paths,
    read,
    sha256,
    stub,
    unique,
    write,
)
from tests.support.waiting import wait_for

LARGE = random.Random(0).randbytes(3_500_000)
TREE = {"model.txt": b"1", "model/a": LARGE, "model/b/é x": b"", "model0": b"1", "z": b"2"}


@pytest.fixture
def run(client):
    return client.create()


def upload(service, run, *parts, complete=True):
    request = pb.UploadArtifactsRequest(run=run.name, parts=parts, complete=complete)
    return stub(service).UploadArtifacts(iter([request]))


class OpenUpload:
    """An upload with enough files that their content is stored before it ends."""

    def __init__(self, service, run):
        self.content = unique()
        self._requests = queue.Queue()
        parts = [{"path": f"many/{number}", "data": self.content} for number in range(1001)]
        self._requests.put(pb.UploadArtifactsRequest(run=run.name, parts=parts))
        self.call = stub(service).UploadArtifacts.future(iter(self._requests.get, None))
        self.call.add_done_callback(lambda _: self._requests.put(None))
        wait_for(lambda: copies(service, sha256(self.content)), "the content to be stored")

    def complete(self):
        self._requests.put(pb.UploadArtifactsRequest(complete=True))
        return self.call.result()


def test_there_and_back(client, run, tmp_path):
    client.artifacts.upload(run, write(tmp_path / "in", TREE), "")
    listed = client.artifacts.list(run, page_size=2)
    assert [(each.path, each.size_bytes, each.sha256) for each in listed] == [
        (path, len(content), sha256(content)) for path, content in TREE.items()
    ]
    assert read(client.artifacts.download(run, to="all")) == TREE
    assert read(client.artifacts.download(run, "model/", "some")) == {"a": LARGE, "b/é x": b""}
    assert client.artifacts.download(run, "model/a").read_bytes() == LARGE
    assert paths(client, run, "model") == ["model/a", "model/b/é x"]
    with pytest.raises(errors.NotFound, match="no artifact 'mod'"):
        client.artifacts.download(run, "mod")


async def test_the_async_client(client, run, tmp_path):
    async with AsyncClient() as other:
        await other.artifacts.upload(run, write(tmp_path / "in", TREE))
        assert read(await other.artifacts.download(run, "in", "out")) == TREE
        assert await other.artifacts.upload_snapshot("in") == client.artifacts.upload_snapshot("in")
        with pytest.raises(errors.NotFound):
            await other.artifacts.upload("absent", "in")


def test_the_commands(ctl, client, tmp_path):
    client.create(run_id="r")
    write(tmp_path, {"in/a": "1", "in/b": "22", "notes": "3"})
    assert "2 files, 3 B" in ctl("artifacts", "upload", "r", "in").stderr
    ctl("artifacts", "upload", "r", "notes", "docs/")
    assert ctl("artifacts", "r").stdout.split()[4:7] == ["docs/notes", "1", "B"]
    assert len(json.loads(ctl("artifacts", "--json", "r", "in").stdout)["artifacts"]) == 2
    assert ctl("artifacts", "download", "r", "in", "--to", "out").stdout == "out/in\n"
    assert read(tmp_path / "out") == {"in/a": b"1", "in/b": b"22"}
    assert "Deleted 2 files" in ctl("artifacts", "delete", "r", "in").stderr
    assert "No such file" in ctl("artifacts", "upload", "r", "absent", code=2).stderr


def test_totals_follow_without_a_new_etag(client, run, service):
    def totals():
        now = client.get(run)
        assert now.etag == run.etag
        return now.artifacts.count, now.artifacts.size_bytes

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: upload(service, run, {"path": f"d/{n}", "data": b"12"}), range(24)))
    assert totals() == (24, 48)
    assert client.get(run).artifacts.location == (service.data_dir / "blobs/objects").as_uri()
    upload(service, run, {"path": "d/0", "data": b"12345"}, {"path": "e"})
    assert totals() == (25, 51)
    client.artifacts.delete(run, "d")
    assert totals() == (1, 0)


def test_content_is_stored_once_and_freed_with_its_last_use(client, run, service):
    other, shared, own, replaced = client.create(), unique(), unique(), unique()
    upload(service, run, {"path": "a", "data": shared}, {"path": "b", "data": replaced})
    upload(service, run, {"path": "b", "data": own})
    upload(service, other, {"path": "c", "data": shared})
    wait_for(lambda: not copies(service, sha256(replaced)), "the replaced content to go")
    assert len(copies(service, sha256(shared))) == 1
    expunge(client, run)
    assert not copies(service, sha256(own))
    assert client.artifacts.download(other, "c").read_bytes() == shared
    client.artifacts.delete(other, "c")
    assert not copies(service, sha256(shared))


def test_uploads_race_with_expunges_of_the_same_content(client, service):
    content = unique()

    def come_and_go(_):
        run = client.create()
        upload(service, run, {"path": "a", "data": content})
        [reply] = stub(service).DownloadArtifacts(pb.DownloadArtifactsRequest(run=run.name))
        assert reply.parts[0].data == content
        expunge(client, run)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(come_and_go, range(60)))
    wait_for(lambda: not copies(service, sha256(content)), "every copy to go")


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        *(
            ({"path": path}, "INVALID_ARGUMENT")
            for path in ["", "/a", "../a", "a//b", "a\\b", "\n"]
        ),
        ({"path": "x" * 256}, "INVALID_ARGUMENT"),
        ({"path": "a", "data": b"x", "sha256": sha256(b"y")}, "DATA_LOSS"),
        ({"path": "good/a"}, "FAILED_PRECONDITION"),
        ({"path": "old"}, "FAILED_PRECONDITION"),
        ({"path": "old/file/a"}, "FAILED_PRECONDITION"),
        (None, "INVALID_ARGUMENT"),
    ],
    ids=str,
)
def test_a_refused_upload_leaves_nothing(client, run, service, bad, code):
    upload(service, run, {"path": "old/file"})
    with pytest.raises(grpc.RpcError) as raised:
        upload(service, run, {"path": "good"}, *([bad] if bad else []), complete=bool(bad))
    assert raised.value.code().name == code
    assert paths(client, run) == ["old/file"]


def test_a_broken_upload_leaves_nothing(client, run, service):
    broken = OpenUpload(service, run)
    assert paths(client, run) == []
    broken.call.cancel()
    wait_for(lambda: not copies(service, sha256(broken.content)), "its content to go")
    assert paths(client, run) == []


def test_an_upload_does_not_outlive_its_run(client, service):
    run = client.create(run_id="reused")
    late = OpenUpload(service, run)
    expunge(client, run)
    successor = client.create(run_id="reused")
    with pytest.raises(grpc.RpcError) as raised:
        late.complete()
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
    wait_for(lambda: not copies(service, sha256(late.content)), "its content to go")
    assert paths(client, successor) == []


def test_a_crash_keeps_what_was_acknowledged_and_nothing_else(start_service, tmp_path):
    """Promise durable: an acknowledged upload survives a kill."""
    service = start_service()
    with client_of(service) as client:
        run = client.create()
        upload(service, run, {"path": "a", "data": b"1"}, {"path": "b", "data": b"2"})
        cut_short = OpenUpload(service, run)
        service.kill()
        # A day passes, and the crash also came between removing `b` and counting again.
        edit_database(
            service,
            "UPDATE blob_holds SET expire_time = 1",
            "UPDATE blob_trash SET due_time = 1",
            "DELETE FROM artifacts WHERE path = 'b'",
            f"INSERT INTO artifact_recounts VALUES ('x', '{run.name}', '{run.uid}')",
        )
        service.start()
        assert read(client.artifacts.download(run, to=tmp_path / "out")) == {"a": b"1"}
        assert client.get(run).artifacts.count == 1
        wait_for(lambda: not copies(service, sha256(cut_short.content)), "its content to go")
        assert not list(service.data_dir.glob("blobs/scratch/*"))


def test_the_store_can_be_another_directory(start_service, tmp_path):
    shared = tmp_path / "shared volume/blobs"
    with client_of(start_service("--blob-store", shared.as_uri())) as client:
        code = write(tmp_path / "code", {"x": "1"})
        run = client.wait(client.create(command="cp x out", code=code, output_dir="out"))
        assert client.artifacts.download(run, "x", tmp_path).read_text() == "1"
        assert (run.artifacts.location, len(read(shared))) == (shared.as_uri(), 2)
        expunge(client, run)
    wait_for(lambda: not any(shared.glob("*/*")), "its content to go")


def test_a_download_resumes_after_a_restart(start_service, tmp_path, monkeypatch):
    service, files = start_service(), {"a": b"1", "b": LARGE * 12, "c": b"2"}
    take, received = artifact_files.Receiver.take, []

    def restart_early(receiver, parts):
        received.extend(len(each.data) for each in parts)
        if len(received) == 2:
            service.kill()
            service.start()
        take(receiver, parts)

    monkeypatch.setattr(artifact_files.Receiver, "take", restart_early)
    with client_of(service) as client:
        run = client.create()
        client.artifacts.upload(run, write(tmp_path / "in", files))
        assert read(client.artifacts.download(run, "in", tmp_path / "out")) == files
    assert sum(received) == sum(map(len, files.values()))


def test_a_download_cannot_resume_in_a_file_that_has_gone(run, service):
    upload(service, run, {"path": "a"})
    request = pb.DownloadArtifactsRequest(run=run.name, resume_path="b", resume_offset=1)
    with pytest.raises(grpc.RpcError) as raised:
        list(stub(service).DownloadArtifacts(request))
    assert raised.value.code() == grpc.StatusCode.ABORTED


def test_damage_in_the_store_is_noticed_and_an_upload_mends_it(client, run, service, tmp_path):
    content = unique()
    upload(service, run, {"path": "a", "data": content})
    [stored] = copies(service, sha256(content))
    stored.write_bytes(content[::-1])
    with pytest.raises(errors.DataLoss, match="checksum"):
        client.artifacts.download(run, to="out")
    assert read(tmp_path / "out") == {}
    stored.unlink()
    with pytest.raises(errors.DataLoss, match="has lost 'a'"):
        client.artifacts.download(run)
    upload(service, run, {"path": "a", "data": content})
    assert client.artifacts.download(run, "a").read_bytes() == content


def test_a_download_spares_local_files_unless_told(client, run, service, tmp_path):
    upload(service, run, {"path": "a", "data": b"theirs"})
    write(tmp_path, {"a": "mine"})
    with pytest.raises(errors.AlreadyExists, match="--overwrite"):
        client.artifacts.download(run)
    assert read(tmp_path) == {"a": b"mine"}
    client.artifacts.download(run, overwrite=True)
    client.artifacts.download(run)
    assert read(tmp_path) == {"a": b"theirs"}


@pytest.mark.parametrize("path", ["../escaped", "link/escaped"])
def test_a_download_stays_in_its_directory(tmp_path, path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    receiver = artifact_files.Receiver("", tmp_path / "out", overwrite=True)
    with pytest.raises(errors.Error, match=r"unsafe|leads out"):
        receiver.take([pb.FilePart(path=path, sha256=sha256(b""))])
    assert os.listdir(tmp_path) == ["out"]


def test_a_file_rewritten_during_its_upload_is_not_stored(client, run, tmp_path, monkeypatch):
    file = write(tmp_path, {"last.pt": LARGE}) / "last.pt"
    monkeypatch.setattr(progress.ProgressBar, "advance", lambda *_: file.write_bytes(b"next"))
    with pytest.raises(errors.Aborted, match="rewritten"):
        client.artifacts.upload(run, file)
    assert paths(client, run) == []


def test_a_terminal_gets_a_progress_bar(client, run, tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stderr, open(screen, "rb", 0) as shown, monkeypatch.context() as on:
        on.setattr(progress, "_FIRST_DRAW_SECONDS", 0)
        on.setattr(sys, "stderr", stderr)
        client.artifacts.upload(run, write(tmp_path / "in", {"a": LARGE}))
        assert b"Uploading [#######-----------------] 1.0 MiB of 3.3 MiB" in shown.read(1000)
