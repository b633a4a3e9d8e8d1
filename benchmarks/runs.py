"""Create, get and update against an empty call, and pages among 100,000 runs."""

import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.load import Caller, drive
from benchmarks.report import row
from mlrun_api.v1 import runs_pb2 as pb
from tests.support.service import PARENT, Run, Service

CALLERS = 32
ROUNDS = 5
SECONDS = 1.5
RUNS = 100_000
METHODS = "/mlrun_api.v1.MachineLearningRunService/"

random.seed(0)
names: list[str] = []


def typical_run() -> bytes:
    """A create request, less its ids, with 20 configs and 5 labels."""
    configs = {f"param_{number}": str(random.randrange(1000)) for number in range(16)}
    configs |= {"optimizer": random.choice(["adam", "sgd"]), "model": "resnet50"}
    configs |= {"lr": f"{10 ** random.uniform(-5, -1):.3g}", "dropout": f"{random.random():.2f}"}
    labels = {"team": f"team{random.randrange(10)}", "owner": f"user{random.randrange(1000)}"}
    labels |= {"stage": "dev", "dataset": "digits", "revision": "0"}
    run = Run(labels=labels, configs={"user_configs": configs})
    return pb.CreateMachineLearningRunRequest(
        parent=PARENT, machine_learning_run=run
    ).SerializeToString()


TYPICAL = [typical_run() for _ in range(20_000)]


def idle() -> Caller:
    while True:
        yield b""


def creating() -> Caller:
    while True:
        ids = pb.CreateMachineLearningRunRequest(request_id=random.randbytes(16).hex())
        run = Run.FromString((yield random.choice(TYPICAL) + ids.SerializeToString()))
        assert len(run.configs.user_configs) == 20
        names.append(run.name)


def getting() -> Caller:
    while True:
        name = random.choice(names)
        reply = yield pb.GetMachineLearningRunRequest(name=name).SerializeToString()
        assert name.encode() in reply


def updating() -> Caller:
    """Changes one label of a run, twenty times through etags, then moves to another run."""
    while True:
        run = Run(name=unclaimed.pop())
        for _ in range(20):
            revision = str(random.random())
            request = pb.UpdateMachineLearningRunRequest(
                machine_learning_run=Run(
                    name=run.name, etag=run.etag, labels={"revision": revision}
                ),
                update_mask={"paths": ["labels.revision"]},
            )
            run = Run.FromString((yield request.SerializeToString()))
            assert run.labels["revision"] == revision


unclaimed: list[str] = []


def rate(address: str, pid: int, path: str, token: str, caller: Callable[[], Caller]):
    """Calls a second, and the server's CPU seconds for each."""
    server = psutil.Process(pid)
    began, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    calls = drive(address, path, token, [caller() for _ in range(CALLERS)], SECONDS)
    return calls / (time.perf_counter() - began), (sum(server.cpu_times()[:2]) - cpu) / calls


def compare_with_empty_call(service: Service) -> None:
    ours = (service.address, service.process.pid)
    command = [sys.executable, "-m", "benchmarks.empty_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as empty:
        floor = (empty.stdout.readline().strip(), empty.pid)
        work = {
            "empty grpc.aio call": (floor, "/Empty/Call", idle),
            "get": (ours, METHODS + "GetMachineLearningRun", getting),
            "durable create": (ours, METHODS + "CreateMachineLearningRun", creating),
            "durable update": (ours, METHODS + "UpdateMachineLearningRun", updating),
        }
        results = {label: [] for label in work}
        try:
            # In turns, so that any other load falls on all alike.
            for _, (label, (server, path, caller)) in itertools.product(
                range(ROUNDS), work.items()
            ):
                results[label].append(rate(*server, path, service.token, caller))
        finally:
            empty.kill()
    rates = {label: [each for each, _ in rounds] for label, rounds in results.items()}
    baseline = statistics.median(rates["empty grpc.aio call"])
    for label, rounds in results.items():
        median, cpu = map(statistics.median, zip(*rounds, strict=True))
        row(
            f"{label}, {CALLERS} callers",
            f"{median:,.0f}/s ({min(rates[label]):,.0f} to {max(rates[label]):,.0f}),"
            f" {cpu * 1e6:.0f} µs of server CPU, {median / baseline:.2f} of empty",
            "" if label.startswith("empty") else "0.5",
        )


def time_page(service: Service, label: str, aim: str = "", size: int = 100, **query: str) -> None:
    request = pb.ListMachineLearningRunsRequest(parent=PARENT, page_size=size, **query)
    times = []
    for _ in range(15):
        began = time.perf_counter()
        page = service.runs.ListMachineLearningRuns(request).machine_learning_runs
        times.append(time.perf_counter() - began)
    assert len(page) == size
    if "lr" in query.get("order_by", ""):
        rates = [float(run.configs.user_configs["lr"]) for run in page]
        assert rates == sorted(rates, reverse=True)
    row(
        f"page of {size} in {RUNS:,} runs: {label}", f"{statistics.median(times) * 1e3:.1f} ms", aim
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        service = Service(Path(scratch) / "data").start()
        try:
            while len(names) < RUNS:
                callers = [creating() for _ in range(4 * CALLERS)]
                drive(
                    service.address,
                    METHODS + "CreateMachineLearningRun",
                    service.token,
                    callers,
                    0.2,
                )
            by_rate = "configs.user_configs.lr desc"
            time_page(
                service,
                "a tenth, by a config",
                "20 ms",
                filter="labels.team = team3",
                order_by=by_rate,
            )
            time_page(
                service,
                "a half, by a config",
                "20 ms",
                filter="configs.user_configs.optimizer = sgd",
                order_by=by_rate,
            )
            time_page(
                service,
                "a few, by a config",
                "20 ms",
                50,
                filter="labels.owner = user7",
                order_by=by_rate,
            )
            time_page(service, "all, by a config", order_by=by_rate)
            time_page(service, "a tenth, newest first", "20 ms", filter="labels.team = team3")
            time_page(
                service,
                "a few with OR",
                size=50,
                filter="labels.owner = user7 OR labels.owner = user8",
            )
            time_page(service, "all, newest first", size=1000)
            unclaimed.extend(random.sample(names, len(names)))
            compare_with_empty_call(service)
        finally:
            service.close()


if __name__ == "__main__":
    main()
