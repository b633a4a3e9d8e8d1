"""The data dir is on a small tmpfs that only a pytest in its own mount namespace can see."""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlrun_client import Client, errors
from tests.operations.support import counting
from tests.support.errors import refused
from tests.support.service import Run, Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.tools

DISK = "TEST_SMALL_DISK"


def test_a_full_disk_fails_writes_keeps_reads_and_is_recovered_from(request, tmp_path):
    """Promises durable, true-state and whole-logs."""
    if DISK in os.environ:
        assert os.path.ismount(os.environ[DISK])
        return fill_and_free(Path(os.environ[DISK]), tmp_path)
    (tmp_path / "disk").mkdir()
    enter = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    mount = ["sh", "-c", f'mount -t tmpfs -o size=64m tmpfs "${DISK}" && exec "$@"', "-"]
    again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
    done = subprocess.run(
        [*enter, *mount, *again],
        env=os.environ | {DISK: str(tmp_path / "disk")},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    return None


@contextlib.contextmanager
def full(disk):
    try:
        with (disk / "ballast").open("wb", buffering=0) as file, contextlib.suppress(OSError):
            for _ in range(65):
                file.write(bytes(1 << 20))
        yield
    finally:
        (disk / "ballast").unlink()


def assert_in_order_but_for_gaps(messages):
    """A local replica's output passes through the same disk, so some may have found no room."""
    text = "".join("gap\n" if each.gap else each.text for each in messages)
    lines = ["-1", *text.replace("end ", "").split()]
    for earlier, later in itertools.pairwise(lines):
        assert "gap" in (earlier, later) or int(later) == int(earlier) + 1, text
    assert "end " in text or lines[-1] == "gap"


def fill_and_free(disk, tmp_path):
    service = Service(disk / "data")
    service.log_file = tmp_path / "service.log"
    (tmp_path / "model").write_bytes(os.urandom(1 << 20))
    with (
        contextlib.closing(service.start()),
        Client(service.address, token=service.token, retry_for=0) as client,
    ):
        tracked = client.create()
        client.append_logs(tracked, "before\n")
        client.metrics.write(tracked, {"loss": 1})
        live, ending = (service.create(spec=counting(tmp_path / name)) for name in "ab")
        wait_for(lambda: service.log_lines(live) and service.log_lines(ending), "output")
        writes = [
            lambda: client.create(run_id="late"),
            lambda: client.label(tracked, {"a": "b"}),
            lambda: client.append_logs(tracked, "after\n"),
            lambda: client.metrics.write(tracked, {"loss": 2}),
            lambda: client.artifacts.upload(tracked, tmp_path / "model"),
        ]

        with full(disk):
            for write in writes:
                with pytest.raises(errors.ResourceExhausted, match="disk is full"):
                    write()
            with refused("RESOURCE_EXHAUSTED", reason="DISK_FULL"):
                service.create()
            assert len(list(client.list())) == 3
            assert service.log_lines(tracked) == ["before"]
            assert list(client.metrics.history(tracked)["loss"].values) == [1]
            assert service.log_lines(live)
            (tmp_path / "b.done").touch()
            failures = service.log_file.read_text().count("Archiving")
            wait_for(
                lambda: service.log_file.read_text().count("Archiving") > failures + 5, "retries"
            )

        for write in writes:
            write()
        (tmp_path / "a.done").touch()
        for run in (live, ending):
            assert service.wait_until_finished(run).run_phase == Run.COMPLETED
            assert_in_order_but_for_gaps(service.stream_logs(run))
        service.kill()
        service.start()
        assert service.log_lines(tracked) == ["before", "after"]
        assert service.get(tracked).metrics.series["loss"].count == 2
        assert service.get(tracked).labels == {"a": "b"}
