"""Holds many tracked runs and log followers for a long time, and looks for errors and growth.

Each run sends a heartbeat, metric points and log lines once a period. Each has a follower, which
checks every line. It exits with an error if any call fails or anything keeps growing.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil
import uvloop

from benchmarks.report import row
from mlrun_api.v1 import logs_pb2, logs_pb2_grpc, metrics_pb2, metrics_pb2_grpc, runs_pb2
from mlrun_api.v1.runs_pb2_grpc import MachineLearningRunServiceStub
from tests.support.service import PARENT, Run, Service

SERIES = ("loss", "accuracy", "lr")
STEPS_A_PERIOD = 10
CONNECTIONS = 20
TIMEOUT_SECONDS = 120
SAMPLES = 60
MIB = 1 << 20
# How much more the last fifth of the soak may reach than the third fifth did.
SLACK = {"memory, MiB": 8, "descriptors": 4, "runs.db WAL, MiB": 2, "output.db WAL, MiB": 2}


def line(run: int, step: int) -> str:
    return f"run {run} step {step} loss {1 / (step + 1):.6f} tokens/s 51234\n"


class Trainer:
    """One run, and the follower of its log."""

    def __init__(self, number: int, channel, metadata, latencies: list[float]) -> None:
        self.number = number
        self.name = f"{PARENT}/machineLearningRuns/soak-{number}"
        self.steps = 0
        self._metadata = metadata
        self._latencies = latencies
        self._runs = MachineLearningRunServiceStub(channel)
        self._logs = logs_pb2_grpc.LogServiceStub(channel)
        self._metrics = metrics_pb2_grpc.MetricServiceStub(channel)

    async def live(self, delay: float, period: float, until: float) -> None:
        await asyncio.sleep(delay)
        run = Run(
            run_phase=Run.ACTIVE,
            heartbeat_timeout={"seconds": TIMEOUT_SECONDS},
            labels={"team": f"team-{self.number % 10}"},
            configs={"user_configs": {f"option_{n}": str(n) for n in range(20)}},
        )
        await self._call(
            self._runs.CreateMachineLearningRun,
            runs_pb2.CreateMachineLearningRunRequest(
                parent=PARENT,
                machine_learning_run_id=f"soak-{self.number}",
                machine_learning_run=run,
            ),
        )
        async with asyncio.TaskGroup() as group:
            following = group.create_task(self._follow())
            while (began := time.monotonic()) < until:
                await self._report()
                await asyncio.sleep(began + period - time.monotonic())
            await self._finish()
            assert await asyncio.wait_for(following, TIMEOUT_SECONDS) == self.steps, self.name

    async def _call(self, method, request):
        began = time.perf_counter()
        reply = await method(request, metadata=self._metadata, timeout=TIMEOUT_SECONDS)
        self._latencies.append(time.perf_counter() - began)
        return reply

    async def _report(self) -> None:
        steps = range(self.steps, self.steps + STEPS_A_PERIOD)
        self.steps = steps.stop
        once = {"run": self.name, "writer": "soak", "sequence": self.steps}
        beat = await self._call(
            self._runs.HeartbeatMachineLearningRun,
            runs_pb2.HeartbeatMachineLearningRunRequest(name=self.name),
        )
        assert beat.run_phase == Run.ACTIVE, self.name
        values = [1 / (step + 1) for step in steps]
        series = [{"name": name, "steps": steps, "values": values} for name in SERIES]
        await self._call(
            self._metrics.WriteMetrics, metrics_pb2.WriteMetricsRequest(series=series, **once)
        )
        text = "".join(line(self.number, step) for step in steps)
        await self._call(self._logs.AppendLogs, logs_pb2.AppendLogsRequest(text=text, **once))

    async def _follow(self) -> int:
        request = logs_pb2.StreamLogsRequest(run=self.name, follow=True)
        seen = 0
        async for message in self._logs.StreamLogs(request, metadata=self._metadata):
            assert not message.gap, message
            for text in message.text.splitlines(keepends=True):
                assert text == line(self.number, seen), (self.name, seen, text)
                seen += 1
        return seen

    async def _finish(self) -> None:
        await self._call(
            self._runs.UpdateMachineLearningRun,
            runs_pb2.UpdateMachineLearningRunRequest(
                machine_learning_run=Run(name=self.name, run_phase=Run.COMPLETED),
                update_mask={"paths": ["run_phase"]},
            ),
        )
        listed = await self._call(
            self._metrics.ListMetricSeries, metrics_pb2.ListMetricSeriesRequest(run=self.name)
        )
        counts = {each.name: each.summary.count for each in listed.series}
        assert counts == dict.fromkeys(SERIES, self.steps), (self.name, counts)


def sample(service: Service) -> dict[str, float]:
    process = psutil.Process(service.process.pid)
    memory = process.memory_info()
    return {
        # Without the database's pages that are mapped in, which are the kernel's cache.
        "memory, MiB": (memory.rss - getattr(memory, "shared", 0)) / MIB,
        "descriptors": process.num_fds(),
        "runs.db WAL, MiB": (service.data_dir / "runs.db-wal").stat().st_size / MIB,
        "output.db WAL, MiB": (service.data_dir / "output.db-wal").stat().st_size / MIB,
    }


async def soak(service: Service, runs: int, seconds: float, period: float) -> list[dict]:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    channels = [grpc.aio.insecure_channel(service.address, options) for _ in range(CONNECTIONS)]
    latencies: list[float] = []
    trainers = [
        Trainer(number, channels[number % CONNECTIONS], service.metadata, latencies)
        for number in range(runs)
    ]
    samples = []
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for each in trainers:
            group.create_task(each.live(period * each.number / runs, period, began + seconds))
        for number in range(1, SAMPLES + 1):
            await asyncio.sleep(began + seconds * number / SAMPLES - time.monotonic())
            samples.append(sample(service))
            print(
                f"{time.monotonic() - began:4.0f} s",
                *(f"{name} {value:.1f}" for name, value in samples[-1].items()),
                sep="  ",
                file=sys.stderr,
            )
    elapsed = time.monotonic() - began
    cpu = sum(psutil.Process(service.process.pid).cpu_times()[:2])
    percentiles = statistics.quantiles(latencies, n=100)
    steps = sum(each.steps for each in trainers)
    row("calls, none failed", f"{len(latencies):,}, {len(latencies) / elapsed:.0f} a second")
    row("lines checked, points counted", f"{steps:,}, {steps * len(SERIES):,}")
    row("latency, p50 and p99", f"{percentiles[49] * 1e3:.1f} ms, {percentiles[98] * 1e3:.0f} ms")
    row("the service's CPU", f"{cpu / elapsed:.0%} of a core")
    for name in ("runs.db", "output.db"):
        row(name, f"{(service.data_dir / name).stat().st_size / MIB:.1f} MiB")
    await asyncio.gather(*(channel.close() for channel in channels))
    return samples


def report_growth(samples: list[dict]) -> list[str]:
    growing = []
    fifth = len(samples) // 5
    for name, slack in SLACK.items():
        peaks = [max(each[name] for each in samples[n * fifth :][:fifth]) for n in range(5)]
        level = peaks[4] <= peaks[2] + slack
        shown = " ".join(f"{peak:.0f}" for peak in peaks)
        row(f"{name}: the peak in each fifth", f"{shown}: {'level' if level else 'GROWING'}")
        if not level:
            growing.append(name)
    return growing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--period", type=float, default=10, help="seconds between a run's reports")
    options = parser.parse_args()
    if not (0 < options.minutes <= 240 and 0 < options.runs <= 4000 and options.period >= 0.1):
        parser.error("give up to 240 minutes, up to 4,000 runs and a period of 0.1 s or more")
    with tempfile.TemporaryDirectory() as scratch:
        service = Service(Path(scratch) / "data").start()
        try:
            samples = uvloop.run(soak(service, options.runs, options.minutes * 60, options.period))
        finally:
            service.close()
        log = service.log_file.read_text()
    growing = report_growth(samples)
    if "WARNING" in log or "ERROR" in log:
        sys.exit(f"The service logged trouble:\n{log[-4000:]}")
    if growing:
        sys.exit(f"Still growing: {', '.join(growing)}")


if __name__ == "__main__":
    main()
