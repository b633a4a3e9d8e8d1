"""The blob store in a real S3 server."""

import json
import random
import signal
import subprocess
import sys

import pytest

from mlrun_client import errors
from tests.blobs.helpers import client_of, expunge, output, paths, read, write
from tests.support.isolation import ACCESS_KEY, SECRET_KEY, isolated
from tests.support.service import clean_environment
from tests.support.waiting import wait_for

# The test has a network namespace to itself, so the default ports are free.
ENDPOINT = "http://127.0.0.1:8333"


@pytest.fixture
def bucket(tmp_path):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identities = [{"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write"]}]
    directory = write(tmp_path / "weed", {"s3.json": json.dumps({"identities": identities})})
    flags = ["-ip=127.0.0.1", "-dir=.", "-master.telemetry=false", "-master.peers=none"]
    flags += ["-master.volumeSizeLimitMB=64", "-volume.max=20", "-filer.localSocket=filer.sock"]
    flags += ["-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"]
    store = S3Store(
        "runs",
        endpoint=ENDPOINT,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )

    def takes_a_write():
        assert weed.poll() is None, (directory / "log").read_text()
        try:
            store.put("probe", b"x")  # SeaweedFS makes the bucket on an admin's first write.
        except (BaseError, FileNotFoundError):
            return False
        return True

    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(["weed", "server", *flags], cwd=directory, stdout=log, stderr=log) as weed,
    ):
        try:
            wait_for(takes_a_write, "SeaweedFS", timeout=120)
            yield lambda: [each["path"] for each in store.list("team/blobs").collect()]
        finally:
            weed.send_signal(signal.SIGKILL)


@pytest.mark.tools
@isolated
def test_snapshots_and_artifacts_in_s3(bucket, start_service, tmp_path):
    service = start_service(env={"AWS_ENDPOINT": ENDPOINT, "AWS_ALLOW_HTTP": "true"})

    def restart(**env):
        service.stop()
        service.flags = ["--blob-store=s3://runs/team/blobs"]
        service.env |= env
        service.start()

    with client_of(service, retry_for=5) as client:
        earlier = client.create()
        client.artifacts.upload(earlier, write(tmp_path / "earlier", {"a": "in the data dir"}), "")
        restart()
        assert client.artifacts.download(earlier, "a", tmp_path).read_text() == "in the data dir"

        code = write(tmp_path / "code", {"run.sh": "echo hello; echo weights > out/model"})
        run = client.create(command="sh run.sh", code=code, output_dir="out")
        assert output(client, run) == "hello\n"
        files = {f"small/{number}": str(number).encode() for number in range(50)}
        files |= {"large": random.Random(0).randbytes(30_000_000), "empty": b""}
        for _ in ("first", "again"):
            client.artifacts.upload(run, write(tmp_path / "in", files), "")
        downloaded = read(client.artifacts.download(run, to=tmp_path / "out"))
        assert downloaded == files | {"model": b"weights\n"}
        assert client.get(run).artifacts.location == "s3://runs/team/blobs"
        assert len(bucket()) == len(downloaded) + 1
        assert len(list(service.data_dir.glob("blobs/objects/*/*"))) == 1

        restart(AWS_SECRET_ACCESS_KEY="another-dummy-key")
        with pytest.raises(errors.Unavailable, match=r"^The blob store s3://runs"):
            client.artifacts.upload(earlier, write(tmp_path / "refused", {"b": "new"}))
        assert paths(client, earlier) == ["a"]
        expunge(client, run)
        assert bucket()

        restart(AWS_SECRET_ACCESS_KEY=SECRET_KEY)
        wait_for(lambda: not bucket(), "the expunged run's objects to go")


def test_a_blob_store_that_is_no_url_stops_the_start(tmp_path):
    flags = ["--data-dir", tmp_path, "--listen=127.0.0.1:0", "--blob-store=bucket"]
    done = subprocess.run(
        [sys.executable, "-m", "mlrun_service", *flags],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "--blob-store: write s3://BUCKET/PREFIX" in done.stderr
