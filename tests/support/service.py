"""A real service process on a free port, driven through the generated stubs."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import grpc

from mlrun_api.v1 import logs_pb2, logs_pb2_grpc, runs_pb2, runs_pb2_grpc
from tests.support.waiting import wait_for

Run = runs_pb2.MachineLearningRun
PARENT = "projects/default/locations/default"
FINAL_PHASES = (Run.COMPLETED, Run.FAILED, Run.CANCELLED)


def clean_environment():
    """The test's environment without the developer's own settings, and this Python first."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MLRUN_")}
    return env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}


class _Authorize(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
):
    def __init__(self, metadata):
        self._metadata = metadata

    def _intercept(self, continuation, details, request):
        return continuation(details._replace(metadata=self._metadata), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = _intercept


class Service:
    """`channel` is authenticated. After `kill` or `stop`, `start` takes the same port again."""

    def __init__(self, data_dir, *flags, env=None):
        self.data_dir = Path(data_dir)
        self.flags = list(flags)
        self.env = env or {}
        self.address = "127.0.0.1:0"
        self.log_file = self.data_dir.with_suffix(".log")
        self.process = None

    def start(self):
        command = [sys.executable, "-m", "mlrun_service", "--listen", self.address]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "--data-dir", str(self.data_dir), *self.flags],
                env=clean_environment() | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.address = wait_for(self._announced_address, "the service to listen")
        given = dict(itertools.pairwise(self.flags)).get("--admin-token-file")
        self.token = Path(given or self.data_dir / "token").read_text().strip()
        self.metadata = (("authorization", f"Bearer {self.token}"),)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.bare_channel = grpc.insecure_channel(self.address, options)
        self.channel = grpc.intercept_channel(self.bare_channel, _Authorize(self.metadata))
        self.runs = runs_pb2_grpc.MachineLearningRunServiceStub(self.channel)
        self.logs = logs_pb2_grpc.LogServiceStub(self.channel)
        return self

    def _announced_address(self):
        assert self.process.poll() is None, self.log_file.read_text()
        announcement = self.data_dir / "server.json"
        server = json.loads(announcement.read_text()) if announcement.exists() else {}
        return server.get("pid") == self.process.pid and server["address"]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(timeout=60)
        self.bare_channel.close()

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        """Cancel the managed runs that are still live, so that nothing outlasts the test."""
        if self.process.poll() is not None:
            self.start()
        try:
            request = runs_pb2.ListMachineLearningRunsRequest(
                parent="projects/-/locations/-",
                filter="state = STATE_ACTIVE AND spec:*",
                show_deleted=True,
                page_size=1000,
            )
            live = self.runs.ListMachineLearningRuns(request).machine_learning_runs
            for run in live:
                self.runs.DeleteMachineLearningRun(
                    runs_pb2.DeleteMachineLearningRunRequest(
                        name=run.name, force=True, allow_missing=True
                    )
                )
            for run in live:
                self.wait_until_finished(run)
        finally:
            self.stop()

    def client_environment(self):
        """The environment in which the SDK and the CLI talk to this service."""
        return clean_environment() | {
            "MLRUN_ADDRESS": self.address,
            "MLRUN_HOME": str(self.data_dir),
        }

    def create(self, run_id="", parent=PARENT, **fields):
        return self.runs.CreateMachineLearningRun(
            runs_pb2.CreateMachineLearningRunRequest(
                parent=parent, machine_learning_run_id=run_id, machine_learning_run=Run(**fields)
            )
        )

    def get(self, run):
        return self.runs.GetMachineLearningRun(runs_pb2.GetMachineLearningRunRequest(name=run.name))

    def update(self, run, *paths):
        return self.runs.UpdateMachineLearningRun(
            runs_pb2.UpdateMachineLearningRunRequest(
                machine_learning_run=run, update_mask={"paths": paths}
            )
        )

    def call(self, verb, run, **fields):
        """Call Cancel, Suspend, Resume, Delete, Undelete, Expunge or Heartbeat on a run."""
        request = getattr(runs_pb2, f"{verb}MachineLearningRunRequest")(name=run.name, **fields)
        return getattr(self.runs, f"{verb}MachineLearningRun")(request)

    def wait_until(self, run, condition, timeout=90.0):
        """Return the run as soon as `condition(run)` holds."""
        try:
            return wait_for(lambda: condition(now := self.get(run)) and now, "the run", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.get(run)}") from None

    def wait_until_finished(self, run, timeout=90.0):
        return self.wait_until(run, lambda now: now.run_phase in FINAL_PHASES, timeout)

    def stream_logs(self, run, timeout=120.0, **fields):
        request = logs_pb2.StreamLogsRequest(run=run.name, **fields)
        return self.logs.StreamLogs(request, timeout=timeout)

    def log_lines(self, run, **fields):
        text = "".join(each.text for each in self.stream_logs(run, **fields) if not each.partial)
        return text.split("\n")[:-1]
