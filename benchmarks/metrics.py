"""Metric points: written, stored, read, and printed by a replica."""

import contextlib
import sqlite3
import sys

import numpy as np
import psutil

from benchmarks.harness import (
    ON_POSTGRES,
    client_of,
    longest_wait,
    median_ms,
    running_service,
    timed,
)
from benchmarks.report import row

MILLION = 1_000_000
random = np.random.default_rng(0)


def stored_bytes(service):
    with contextlib.closing(sqlite3.connect(service.data_dir / "output.db")) as database:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def write(client, run, names, steps, per_call):
    """Random doubles, which do not compress, at uneven times. Returns points a second."""
    values = random.random((names, steps))
    times = 1.8e9 + random.uniform(0.08, 0.12, steps).cumsum()

    def send():
        for start in range(0, steps, per_call):
            some = slice(start, start + per_call)
            batch = {f"s{n}": values[n, some] for n in range(names)}
            client.metrics.write(run, batch, step=start, time=times[some])

    seconds, _ = timed(send)
    assert np.array_equal([each.values for each in client.metrics.history(run, "s0")], values[:1])
    return names * steps / seconds


def writing(service, client):
    for label, names, steps, per_call, aim in (
        ("1 series, 100,000 a call", 1, 2 * MILLION, 100_000, "1,000,000"),
        ("10 series, 1,000 each a call", 10, 100_000, 1000, "1,000,000"),
        ("100 series, 5 each a call", 100, 2500, 5, ""),
        ("10 series, 1 each a call", 10, 3000, 1, ""),
    ):
        before = stored_bytes(service)
        rate = write(client, client.create(), names, steps, per_call)
        row(f"Points written, one caller: {label}", f"{rate:,.0f}/s", aim)
        if not ON_POSTGRES:
            each = (stored_bytes(service) - before) / names / steps
            row("  bytes a point on disk", f"{each:.1f}", "12")


def reading(client):
    run = client.create()
    write(client, run, 1, MILLION, 1000)
    history = client.metrics.history
    row("Read a million points, whole", median_ms(lambda: history(run)), "150 ms")
    row("  thinned to 1,000", median_ms(lambda: history(run, max_points=1000)), "30 ms")
    client.metrics.write(run, {"s0": random.random(100_000)}, step=900_000, attempt=2)
    assert len(history(run)["s0"].steps) == MILLION
    row("  whole, after a retry redid a tenth", median_ms(lambda: history(run)), "150 ms")
    row("  thinned, after that", median_ms(lambda: history(run, max_points=1000)), "30 ms")
    runs = [client.create() for _ in range(100)]
    for each in runs:
        client.metrics.write(each, {"loss": random.random(10_000)})
    row(
        "Read 100 runs' 10,000 points, thinned", median_ms(lambda: history(runs, max_points=500), 3)
    )


def many_series(client):
    run = client.create()
    names = [f"gradients/layer{n}/norm" for n in range(5000)]

    def write_all():
        client.metrics.write(run, dict(zip(names, random.random(5000), strict=True)))

    with longest_wait(client):
        row("5,000 series: write a point to each", median_ms(write_all))
        again = dict.fromkeys(names, 0.5)
        row(
            "  write an old step of each again",
            median_ms(lambda: client.metrics.write(run, again, step=1), 3),
        )
        row("  write one point", median_ms(lambda: client.metrics.write(run, {"loss": 1})))
        row("  get the run", median_ms(lambda: client.get(run)))
        row("  read one", median_ms(lambda: client.metrics.history(run, "loss")))
        row("  read all", median_ms(lambda: client.metrics.history(run), 3))
    assert len(client.get(run).metrics.series) == 5001


PRINTED = """
import sys
sys.stdout.write("".join(f"mlrun-metric step={n} a={n / 7:.5f} b=1\\n" for n in range(250_000)))
"""
HIDDEN = """
import sys
from mlrun_client.marked_lines import point_lines
rows = [(n, 1.8e9 + n / 100, *[n / 7] * 10) for n in range(200_000)]
sys.stdout.buffer.write(b"".join(point_lines("abcdefghij", rows)))
"""


def printing(service, client):
    process = psutil.Process(service.process.pid)
    for label, source, points in (
        ("mlrun-metric", PRINTED, 500_000),
        ("hidden", HIDDEN, 2 * MILLION),
    ):
        before = sum(process.cpu_times()[:2])
        with longest_wait(client):
            run = client.wait(client.create(spec={"command": [sys.executable, "-c", source]}))
            seconds = sum(process.cpu_times()[:2]) - before
            series = run.metrics.series
            assert sum(series[name].count for name in series if "/" not in name) == points
            row(f"Points in {label} lines, for each CPU second", f"{points / seconds:,.0f}")


def main():
    with running_service() as service, client_of(service) as client:
        client.metrics.write(client.create(), {"warm": 1})
        writing(service, client)
        reading(client)
        many_series(client)
        printing(service, client)


if __name__ == "__main__":
    main()
