"""`init()`: what logging costs a training script, and how fast its points reach the service."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import row
from mlrun_client import Client
from tests.support.service import Service

ROWS = 300_000
SERIES = 10

TRAINER = f"""
import json, statistics, time
began = time.perf_counter()
import mlrun_client
run = mlrun_client.init()
started = time.perf_counter() - began
import numpy
values = {{f"metric{{index}}": index / 7 for index in range({SERIES})}}

def call_seconds(values):
    rounds = []
    for _ in range(20):
        began = time.perf_counter()
        for step in range(500):
            run.log(values, step)
        rounds.append((time.perf_counter() - began) / 500)
    return statistics.median(rounds)

others = {{f"other/{{name}}": value for name, value in values.items()}}
plain = call_seconds(others)
scalars = call_seconds({{name: numpy.float32(value) for name, value in others.items()}})
time.sleep(2)
first = time.time()
for step in range({ROWS}):
    values["metric0"] = step / 3
    run.log(values, step)
run.finish(timeout=120)
print(json.dumps([started, plain, scalars, first, run.name]))
"""


def report(mode, client, printed):
    started, plain, scalars, first, name = json.loads(printed)
    elapsed = time.time() - first
    series = client.get(name).metrics.series
    assert [series[f"metric{index}"].count for index in range(SERIES)] == [ROWS] * SERIES
    assert series["metric0"].last == (ROWS - 1) / 3
    row(f"{mode}: import and init()", f"{started * 1e3:.0f} ms")
    row(f"{mode}: run.log of {SERIES} floats", f"{plain * 1e6:.1f} µs", "5 µs")
    row(f"{mode}: run.log of {SERIES} NumPy scalars", f"{scalars * 1e6:.1f} µs", "5 µs")
    rate = ROWS * SERIES / elapsed
    row(f"{mode}: points a second, from run.log to readable", f"{rate:,.0f}", "1,000,000")


def script_seconds(source, env):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", source], env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as scratch:
        service = Service(Path(scratch, "data")).start()
        env = service.client_environment()
        one_point = "import mlrun_client; mlrun_client.init().log({'loss': 1})"
        try:
            with Client(service.address, token=service.token) as client:
                command = [sys.executable, "-c", TRAINER]
                printed = subprocess.run(command, env=env, check=True, capture_output=True).stdout
                report("Tracked", client, printed)
                run = client.wait(client.create(command=command), timeout=120)
                report("Managed", client, service.log_lines(run)[-1])
            whole = statistics.median(script_seconds(one_point, env) for _ in range(3))
            row("Tracked: a script that logs one point, start to exit", f"{whole:.2f} s")
        finally:
            service.close()
        away = script_seconds(one_point, env)
        row("Tracked: the same with the service away", f"{away:.2f} s")


if __name__ == "__main__":
    main()
