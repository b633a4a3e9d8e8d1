"""From a create to the first log line, and lines from a replica to a follower."""

import statistics
import subprocess
import sys
import time

from benchmarks.harness import running_service
from benchmarks.report import row
from tests.support.service import Service

ROUNDS = 15
FLOOD_LINES = 5_000_000
HELLO = [sys.executable, "-c", "print('hello')"]
FLOOD = f"""
import os
for start in range(0, {FLOOD_LINES}, 1000):
    lines = (b"step %d loss 0.%d lr 3e-4 tokens/s 51234\\n" % (n, n * 7919) for n in range(start, start + 1000))
    os.write(1, b"".join(lines))
"""  # noqa: E501
TRICKLE = "import time\nfor _ in range(300): print(time.time()); time.sleep(0.01)"


def follow(service: Service, command: list[str]):
    run = service.create(spec={"command": command})
    return (message.text for message in service.stream_logs(run, follow=True) if message.text)


def first_line(service: Service) -> None:
    bare, first, finished = [], [], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        with subprocess.Popen(HELLO, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            bare.append(time.perf_counter() - began)
        began = time.perf_counter()
        texts = follow(service, HELLO)
        assert next(texts) == "hello\n"
        first.append(time.perf_counter() - began)
        assert not list(texts)
        finished.append(time.perf_counter() - began)
    bare_ms, first_ms, finished_ms = (statistics.median(t) * 1e3 for t in (bare, first, finished))
    added = f"{first_ms:.0f} ms, the bare command plus {first_ms - bare_ms:.0f} ms"
    row("create to first log line", added, "plus 100 ms")
    row("create to final phase", f"{finished_ms:.0f} ms")


def flood(service: Service) -> None:
    began = time.perf_counter()
    lines = sum(text.count("\n") for text in follow(service, [sys.executable, "-c", FLOOD]))
    assert lines == FLOOD_LINES
    row(
        "lines from a replica to a follower",
        f"{lines / (time.perf_counter() - began):,.0f}/s",
        "500,000",
    )


def trickle(service: Service) -> None:
    delays = [
        time.time() - float(line)
        for text in follow(service, [sys.executable, "-c", TRICKLE])
        for line in text.split()
    ]
    assert len(delays) == 300
    row("delay at 100 lines a second, p99", f"{sorted(delays)[296] * 1e3:.0f} ms", "100 ms")


def main() -> None:
    with running_service() as service:
        for benchmark in (first_line, flood, trickle):
            benchmark(service)


if __name__ == "__main__":
    main()
