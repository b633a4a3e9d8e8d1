"""Create, get and update against an empty call."""

import itertools
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

from benchmarks.harness import running_service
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


def fill(service: Service, count: int) -> None:
    while len(names) < count:
        callers = [creating() for _ in range(4 * CALLERS)]
        drive(service.address, METHODS + "CreateMachineLearningRun", service.token, callers, 0.2)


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


def main() -> None:
    with running_service() as service:
        fill(service, RUNS)
        unclaimed.extend(random.sample(names, len(names)))
        compare_with_empty_call(service)


if __name__ == "__main__":
    main()
