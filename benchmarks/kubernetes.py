"""What the service adds to Kubernetes' own delays, and what waiting runs cost it.

It uses the cluster that KUBECONFIG names, as the tests do.
"""

import json
import queue
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import yaml

from benchmarks.report import row
from mlrun_api.v1.runs_pb2 import CreateMachineLearningRunRequest, ListMachineLearningRunsRequest
from mlrun_client import Client
from tests.contract.harness import Backend
from tests.support.cluster import KubernetesHarness, kubectl
from tests.support.service import FINAL_PHASES, PARENT, Run, Service
from tests.support.waiting import wait_for

ROUNDS = 7
WAITING_RUNS = 500
IDLE_SECONDS = 20  # longer than a watch lasts, and than an unused connection is kept
LOG_LINES = 80_000
CODE_BYTES = 100_000_000


class Sightings:
    """When the API server showed each change, by a watch of the benchmark's own."""

    def __init__(self, harness: KubernetesHarness, kind: str) -> None:
        version = harness.admin.call("GET", kind)["metadata"]["resourceVersion"]
        self._stream = harness.admin.open("GET", kind, watch="true", resourceVersion=version)
        self._seen: queue.Queue[tuple[float, Any]] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            for line in self._stream:
                self._seen.put((time.perf_counter(), line))
        except TimeoutError:
            return

    def first(self, matches: Callable[[Any], bool]) -> float:
        while True:
            at, line = self._seen.get(timeout=60)
            if matches(json.loads(line)["object"]):
                return at


def belongs_to(run: Run) -> Callable[[Any], bool]:
    return lambda item: run.uid in item["metadata"].get("labels", {}).values()


def trainer_exited(run: Run) -> Callable[[Any], bool]:
    return lambda pod: (
        belongs_to(run)(pod)
        and any(
            "terminated" in each["state"] for each in pod["status"].get("containerStatuses", ())
        )
    )


def delays(backend: Backend) -> None:
    harness, service = backend.harness, backend.service
    backend.finish("true")  # the first run imports the client and starts the watches
    jobs, pods = Sightings(harness, "jobs"), Sightings(harness, "pods")
    ours, kubectls, phases, totals = [], [], [], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        run = backend.launch("echo done")
        ours.append(jobs.first(belongs_to(run)) - began)
        while (run := service.get(run)).run_phase not in FINAL_PHASES:
            time.sleep(0.005)
        ended = time.perf_counter()
        assert (run.run_phase, service.log_lines(run)) == (Run.COMPLETED, ["done"])
        phases.append(ended - pods.first(trainer_exited(run)))
        totals.append(ended - began)

        request = CreateMachineLearningRunRequest(
            machine_learning_run=backend.describe("echo done"), validate_only=True
        )
        twin = service.runs.CreateMachineLearningRun(request)
        job = next(yaml.safe_load_all(twin.status.preview))
        # Without its labels the service does not take it for an orphan.
        job["metadata"]["labels"] = {"twin": twin.uid}
        job["spec"]["suspend"] = True
        began = time.perf_counter()
        kubectl("create", "-f", "-", input=json.dumps(job))
        kubectls.append(jobs.first(belongs_to(twin)) - began)

    row("Create call to the Job existing", milliseconds(ours), "under 100 ms")
    row("kubectl create of the same Job", milliseconds(kubectls))
    row("Pod's exit on the API server to the final phase", milliseconds(phases), "under 250 ms")
    row("A one-line run, from Create to COMPLETED", milliseconds(totals))


def milliseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:.0f} ms (worst {max(seconds) * 1e3:.0f})"


def transfers(backend: Backend, scratch: Path) -> None:
    service = backend.service
    process = psutil.Process(service.process.pid)
    before = cpu_seconds(process)
    run = backend.finish(backend.python(f"print(('x' * 59 + '\\n') * {LOG_LINES}, end='')"))
    rate = LOG_LINES / (cpu_seconds(process) - before)
    assert len(service.log_lines(run)) == LOG_LINES
    row("Pod log lines archived per second of the service's CPU", f"{rate:,.0f}")

    scratch.mkdir()
    (scratch / "data").write_bytes(random.Random(0).randbytes(CODE_BYTES))
    with Client(service.address, token=service.token) as client:
        code = {"snapshot": client.artifacts.upload_snapshot(scratch)}
    began = time.perf_counter()
    run = backend.finish("wc -c < data", code=code)
    seconds = time.perf_counter() - began
    assert service.log_lines(run) == [str(CODE_BYTES)]
    row("A run with 100 MB of code, from Create to COMPLETED", f"{seconds:.1f} s")


def waiting_runs(backend: Backend) -> None:
    service = backend.service
    process = psutil.Process(service.process.pid)
    for _ in range(WAITING_RUNS):
        backend.launch("true", kubernetes={"node_selector": {"no-such": "node"}})

    def all_say_why() -> bool:
        time.sleep(1)
        request = ListMachineLearningRunsRequest(parent=PARENT, page_size=1000)
        runs = service.runs.ListMachineLearningRuns(request).machine_learning_runs
        return sum(run.status.reason == "UNSCHEDULABLE" for run in runs) == WAITING_RUNS

    wait_for(all_say_why, "every run to be unschedulable", timeout=300)
    before = cpu_seconds(process)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(process) - before) / IDLE_SECONDS
    port = urlsplit(backend.harness.admin.credentials.server).port or 443
    links = [each for each in process.net_connections() if each.raddr and each.raddr.port == port]
    row(f"{WAITING_RUNS} waiting runs: connections to the API server", str(len(links)), "3 watches")
    row(f"{WAITING_RUNS} waiting runs: the service's CPU", f"{share:.1%} of a core", "idle")


def cpu_seconds(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        harness = KubernetesHarness(scratch)
        service = Service(scratch / "data", *harness.flags, env=harness.env).start()
        try:
            backend = Backend(service, harness)
            delays(backend)
            transfers(backend, scratch / "code")
            waiting_runs(backend)
        finally:
            service.stop()
            harness.close()  # the namespace takes the waiting runs' Jobs with it


if __name__ == "__main__":
    main()
