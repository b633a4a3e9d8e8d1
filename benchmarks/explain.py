"""`why` on small and huge logs, the monitors' cost, and the launch and cancel of large sweeps."""

import statistics
import sys

import numpy as np

from benchmarks.harness import client_of, running_service, timed
from benchmarks.report import row
from mlrun_service.runs.diagnosis.episodes import Episodes
from mlrun_service.runs.series.points import Written


def why(client, thousands):
    program = f"for _ in range({thousands}): print(('x' * 79 + '\\n') * 1000, end='')\n{{}}['lr']"
    run = client.wait(client.create(command=[sys.executable, "-c", program]))
    timings = [timed(lambda: client.explain(run)) for _ in range(20)]
    assert timings[0][1].error == "KeyError: 'lr'"
    took = statistics.median(each for each, _ in timings)
    row(f"why, after {thousands * 1000:,} lines", f"{took * 1e3:.1f} ms")


def monitors(points, batches):
    episodes = Episodes([])
    names = ["loss", "step_time", *(f"other{number}" for number in range(8))]
    values = np.random.default_rng(0).uniform(0.09, 0.11, points)
    steps = (np.arange(points) + number * points for number in range(batches))
    written = [[Written(name, 0, 1, "", at, values, at * 100) for name in names] for at in steps]
    took, _ = timed(lambda: [episodes.hear(batch, 1.0) for batch in written])
    assert episodes.heard_time
    assert not episodes.all
    row(f"monitors, for a write of 10 series of {points:,}", f"{took / batches * 1e6:.0f} µs")


def sweep(client, size, code):
    fields = {"command": "sleep 600", "code": code, "vary": {"n": range(size)}}
    took, launched = timed(lambda: client.sweeps.launch(**fields))
    row(f"launch a sweep of {size:,}", f"{took:.2f} s")
    took, count = timed(lambda: client.sweeps.cancel(launched))
    assert count == size
    row(f"cancel a sweep of {size:,}", f"{took:.2f} s")
    runs = client.sweeps.wait(launched).runs
    assert sum(run.status.attempts[0].HasField("spec") for run in runs) <= 2


def main():
    monitors(1, 20_000)
    monitors(1000, 200)
    with running_service() as service, client_of(service) as client:
        code = service.data_dir.with_name("code")
        code.mkdir()
        (code / "train.py").touch()
        for thousands in (0, 10, 5000):
            why(client, thousands)
        for size in (100, 1000):
            sweep(client, size, str(code))


if __name__ == "__main__":
    main()
