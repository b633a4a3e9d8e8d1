"""The service under measurement, and the clocks that the benchmarks share."""

import contextlib
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.report import row
from mlrun_client import Client
from tests.support.postgres import Postgres
from tests.support.service import Service

ON_POSTGRES = os.environ.get("DATABASE") == "postgres"
# Multiplies the number of runs in `pages`, and the sizes in `large`.
SCALE = float(os.environ.get("SCALE", "1"))


@contextlib.contextmanager
def running_service():
    """A new service with its default settings. Its data dir's parent is free for scratch files."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = []
        if ON_POSTGRES:
            postgres = stack.enter_context(contextlib.closing(Postgres()))
            flags = ["--database", postgres.new_database()]
        yield stack.enter_context(contextlib.closing(Service(scratch / "data", *flags).start()))


def client_of(service):
    return Client(service.address, home=service.data_dir, timeout=600)


def timed(work):
    """The seconds that it took, and its result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def in_ms(seconds):
    return f"{seconds * 1000:,.{2 if seconds < 0.001 else 1}f} ms"


def median_ms(work, times=7):
    return in_ms(statistics.median(timed(work)[0] for _ in range(times)))


@contextlib.contextmanager
def longest_wait(client):
    """How long a small call waits meanwhile, which shows whether the event loop is held up."""
    waits, done = [], threading.Event()

    def poll():
        while not waits or not done.wait(0.005):
            waits.append(timed(client.describe_service)[0])

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    row("  longest wait of another call meanwhile", in_ms(max(waits)))
