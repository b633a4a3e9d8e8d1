"""Artifacts and snapshots through the SDK, with the service's memory and responsiveness."""

import contextlib
import hashlib
import os
import shutil
import statistics
import threading
import time

import psutil

from benchmarks.harness import client_of, running_service
from benchmarks.report import row

LARGE_BYTES = 2_000_000_000
SMALL_FILES = 10_000
SNAPSHOT_BYTES = 100_000_000
BLOCK_BYTES = 1_000_000


@contextlib.contextmanager
def measured(label, service, run, amount, unit):
    """Time the block, while another caller gets a run and the service's memory is watched."""
    process, done = psutil.Process(service.process.pid), threading.Event()
    memory, waits = [process.memory_info().rss], []

    def watch():
        while not waits or not done.wait(0.02):
            memory.append(process.memory_info().rss)
            asked = time.perf_counter()
            service.get(run)
            waits.append(time.perf_counter() - asked)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - start
    finally:
        done.set()
        watcher.join()
    row(label, f"{seconds:.2f} s, {amount / seconds:,.0f} {unit}/s")
    row("  the service's memory grew by", f"{(max(memory) - memory[0]) / 1e6:.0f} MB", "flat")
    middle, worst = statistics.median(waits) * 1e3, max(waits) * 1e3
    row("  a Get meanwhile", f"{middle:.1f} ms, at worst {worst:.0f} ms")


def fill(file, size):
    block, checksum = os.urandom(BLOCK_BYTES), hashlib.sha256()
    file.parent.mkdir()
    with file.open("wb") as stream:
        for _ in range(size // BLOCK_BYTES):
            stream.write(block)
            checksum.update(block)
        os.fsync(stream.fileno())
    return checksum.hexdigest()


def large_file(client, service, scratch):
    run, file = client.create(), scratch / "large/weights"
    checksum = fill(file, LARGE_BYTES)
    with measured("Upload a 2 GB artifact", service, run, LARGE_BYTES / 1e6, "MB"):
        client.artifacts.upload(run, file)
    file.unlink()
    with measured("Download it", service, run, LARGE_BYTES / 1e6, "MB"):
        client.artifacts.download(run, "weights", file.parent)
    with file.open("rb") as stream:
        assert hashlib.file_digest(stream, "sha256").hexdigest() == checksum
    shutil.rmtree(file.parent)


def small_files(client, service, scratch):
    run, files = client.create(), {f"{n % 100}/{n}": os.urandom(1000) for n in range(SMALL_FILES)}
    for name, content in files.items():
        (scratch / "small" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "small" / name).write_bytes(content)
    with measured("Upload 10,000 files of 1 kB", service, run, SMALL_FILES, "files"):
        client.artifacts.upload(run, scratch / "small", "")
    start = time.perf_counter()
    assert len(list(client.artifacts.list(run))) == SMALL_FILES
    row("List them", f"{(time.perf_counter() - start) * 1e3:.0f} ms")
    with measured("Download them", service, run, SMALL_FILES, "files"):
        copy = client.artifacts.download(run, to=scratch / "copy")
    assert all((copy / name).read_bytes() == content for name, content in files.items())
    with measured("Snapshot them as code", service, run, SMALL_FILES, "files"):
        snapshot = client.artifacts.upload_snapshot(scratch / "small")
    assert client.artifacts.upload_snapshot(copy) == snapshot
    client.delete(run, force=True)
    start = time.perf_counter()
    client.expunge(run)
    row("Expunge their run", f"{time.perf_counter() - start:.2f} s")


def large_snapshot(client, service, scratch):
    checksum = fill(scratch / "code/data", SNAPSHOT_BYTES)
    label = "Snapshot 100 MB that does not compress"
    with measured(label, service, client.create(), SNAPSHOT_BYTES / 1e6, "MB"):
        snapshot = client.artifacts.upload_snapshot(scratch / "code")
    run = client.wait(client.create(command="sha256sum data", code={"snapshot": snapshot}))
    assert service.log_lines(run)[0].startswith(checksum)


def main():
    with running_service() as service, client_of(service) as client:
        for benchmark in (large_file, small_files, large_snapshot):
            benchmark(client, service, service.data_dir.parent)


if __name__ == "__main__":
    main()
