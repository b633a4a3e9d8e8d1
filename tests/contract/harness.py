"""What a backend supplies so that the same tests run on it."""

import contextlib
import sys
from typing import Protocol

import psutil

from mlrun_api.v1.spec_pb2 import RunSpec
from tests.support.service import Run
from tests.support.waiting import wait_for


class Harness(Protocol):
    flags: list[str]  # for the service, such as --backend
    env: dict[str, str]  # for the service
    python: str  # a Python 3 inside a replica
    full_python: str  # one that has the frameworks

    def complete(self, run: Run) -> None:
        """Add what the run needs here: an orchestrator, an image, a claim for checkpoints."""

    def leftovers(self, run: Run) -> list[str]:
        """Name the processes, or the cluster's objects, that the run still has."""

    def close(self) -> None: ...


class LocalHarness:
    python = full_python = sys.executable

    def __init__(self):
        self.flags = ["--backend", "local"]
        self.env = {}

    def complete(self, run):
        run.orchestrator = Run.LOCAL

    def leftovers(self, run):
        return [str(process) for process in processes_of(run)]

    def close(self):
        pass


def processes_of(run):
    """The run's live supervisors and every process that inherited a replica's environment."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and (
                process.environ().get("MLRUN_RUN") == run.name
                or any(run.uid in word for word in process.cmdline())
            ):
                found.append(process)
    return found


class Backend:
    """A service, and shorthands for running small programs on its backend."""

    def __init__(self, service, harness):
        self.service = service
        self.harness = harness

    def python(self, source):
        return [self.harness.python, "-c", source]

    def describe(self, command=(), *, configs=None, **spec):
        """A run of `command`: a list, or a line for `sh`. A role may be just its replica count."""
        if isinstance(command, str):
            command = ["sh", "-c", command]
        spec["roles"] = {
            name: {"replicas": role} if isinstance(role, int) else role
            for name, role in spec.get("roles", {}).items()
        }
        spec.setdefault("stop_grace", {"seconds": 1})
        run = Run(spec=RunSpec(command=command, **spec), configs={"user_configs": configs})
        self.harness.complete(run)
        return run

    def launch(self, command=(), **fields):
        run = self.describe(command, **fields)
        return self.service.create(
            spec=run.spec, configs=run.configs, orchestrator=run.orchestrator
        )

    def finish(self, command=(), **fields):
        return self.service.wait_until_finished(self.launch(command, **fields))

    def wait_for_lines(self, run, text, count=1, **fields):
        """Wait until `count` archived lines contain `text`, and return those lines."""

        def enough():
            lines = self.service.log_lines(run, contains=text, **fields)
            return len(lines) >= count and lines

        return wait_for(enough, f"{count} lines with {text!r}", timeout=120)

    def assert_nothing_left(self, run):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.harness.leftovers(run))
        assert self.harness.leftovers(run) == []
