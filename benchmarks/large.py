"""A 5 GB log, a run of 256 replicas and a series of ten million points."""

import sys

import numpy as np
import psutil

from benchmarks.harness import (
    SCALE,
    client_of,
    in_ms,
    longest_wait,
    median_ms,
    running_service,
    timed,
)
from benchmarks.report import row

LOG_BYTES = int(5e9 * SCALE)
REPLICAS = 256
POINTS = int(10_000_000 * SCALE)
NEEDLE = "CUDA error: out of memory"
PRINTER = f"""
import random, sys
block = "".join(
    f"step {{n}} loss {{random.random():.6f}} lr 3e-4 tokens/s {{random.randrange(10**5)}}\\n"
    for n in range(200_000)
).encode()
for number in range({LOG_BYTES} // len(block) + 1):
    sys.stdout.buffer.write(block + (b"{NEEDLE}\\n" if number == 0 else b""))
print("the end")
"""


def text_of(client, run, **selection):
    return "".join(message.text for message in client.logs(run, **selection))


def report_once(client, label, work):
    with longest_wait(client):
        seconds, result = timed(work)
        row(label, in_ms(seconds))
    return result


def long_log(client):
    run = client.create(command=[sys.executable, "-c", PRINTER])
    report_once(client, f"Archive a log of {LOG_BYTES / 1e9:g} GB", lambda: client.wait(run))
    assert text_of(client, run, tail=1) == "the end\n"
    row("Its last 1,000 lines", median_ms(lambda: text_of(client, run, tail=1000)))
    found = report_once(client, "Search all of it", lambda: text_of(client, run, contains=NEEDLE))
    assert found == f"{NEEDLE}\n"
    client.delete(run)
    report_once(client, "Expunge it", lambda: client.expunge(run))


def wide_run(client):
    def launch():
        return client.wait(client.create(command="echo hello", roles={"worker": REPLICAS}))

    run = report_once(client, f"Run {REPLICAS} replicas, create to final phase", launch)
    assert text_of(client, run) == "hello\n" * REPLICAS
    row("Get it", median_ms(lambda: client.get(run)))
    row("Its logs", median_ms(lambda: text_of(client, run)))
    row("Explain it", median_ms(lambda: client.explain(run)))


def long_series(client):
    run, values = client.create(), np.random.default_rng(0).random(POINTS)
    metrics = client.metrics
    report_once(
        client, f"Write {POINTS:,} points", lambda: metrics.write(run, {"x": values}, step=0)
    )
    read = report_once(client, "Read them", lambda: metrics.history(run)["x"].values)
    assert np.array_equal(read, values)
    row("Read them thinned to 1,000", median_ms(lambda: metrics.history(run, max_points=1000)))


def main():
    with running_service() as service, client_of(service) as client:
        for benchmark in (long_log, wide_run, long_series):
            benchmark(client)
        memory = psutil.Process(service.process.pid).memory_info()
        row("The service's memory then", f"{(memory.rss - getattr(memory, 'shared', 0)) >> 20} MiB")


if __name__ == "__main__":
    main()
