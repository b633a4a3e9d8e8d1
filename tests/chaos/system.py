"""The system under test: one service or two replicas, their database and their backend."""

import contextlib
import multiprocessing
import os
import secrets
import signal
import tempfile
from types import SimpleNamespace

import grpc

from mlrun_api.v1 import logs_pb2_grpc, metrics_pb2_grpc, runs_pb2, runs_pb2_grpc
from tests.chaos import launcher
from tests.chaos.disk import SmallDisk
from tests.chaos.places import Kubernetes, Local, kill_all, processes_with
from tests.support.postgres import Postgres, free_port
from tests.support.replicas import Replicas
from tests.support.service import clean_environment
from tests.support.waiting import wait_for

_FORKS = multiprocessing.get_context("forkserver")
# The service imports the rest when it first needs them.
_FORKS.set_forkserver_preload([launcher.__name__, "kubernetes_asyncio", "numpy", "uvloop", "yaml"])
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]


class Node:
    """One service process, which keeps its address and data dir across restarts."""

    def __init__(self, system, number):
        self.address = f"127.0.0.1:{free_port()}"
        self.trap = launcher.Trap.shared()
        self.log_file = system.directory / f"service{number}.log"
        self.flags = ["--listen", self.address, "--data-dir", str(system.data / f"node{number}")]
        self.process = None
        self._system = system
        channel = grpc.insecure_channel(self.address, _CHANNEL_OPTIONS)
        self.stubs = SimpleNamespace(
            **vars(runs_pb2_grpc.MachineLearningRunServiceStub(channel)),
            **vars(logs_pb2_grpc.LogServiceStub(channel)),
            **vars(metrics_pb2_grpc.MetricServiceStub(channel)),
        )

    def start(self):
        system = self._system
        self.trap.set(0)
        environment = clean_environment() | system.place.env
        flags = [*self.flags, *system.flags]
        self.process = _FORKS.Process(
            target=launcher.serve,
            args=(flags, environment, self.log_file, self.trap, system.without_guard),
        )
        self.process.start()

    def send_signal(self, number):
        os.kill(self.process.pid, number)

    def stop(self, how=signal.SIGKILL):
        # A trap may be killing it at this very moment.
        with contextlib.suppress(ProcessLookupError):
            if self.process.is_alive():
                self.send_signal(how)
        self.process.join(60)
        assert not self.process.is_alive(), f"the service did not stop: see {self.log_file}"

    def answers(self):
        """Whether a call that needs the leader and its database succeeds through this node."""
        assert self.process.is_alive(), f"the service stopped by itself: see {self.log_file}"
        request = runs_pb2.ListMachineLearningRunsRequest(page_size=1)
        try:
            self.stubs.ListMachineLearningRuns(request, timeout=2, metadata=self._system.metadata)
        except grpc.RpcError:
            return False
        return True

    def wait_until_it_answers(self):
        wait_for(self.answers, f"{self.address} to answer", 120)


class System(contextlib.ExitStack):
    def __init__(self, directory, database, backend, *, small_disk, without_guard=None):
        super().__init__()
        self.directory = directory
        self.without_guard = without_guard
        self.client_home = directory / "client"
        self.data = directory / "data"
        self.data.mkdir()
        self.disk = self.postgres = self._replicas = None
        self.nodes = []
        self._choices = database, backend, small_disk

    def start(self):
        database, backend, small_disk = self._choices
        if small_disk:
            self.disk = self.enter_context(contextlib.closing(SmallDisk(self.data)))
        self.callback(self._end_tracking)
        place = {"local": Local, "kubernetes": Kubernetes}[backend](self.directory)
        self.place = self.enter_context(contextlib.closing(place))
        if database == "postgres":
            self.postgres = self.enter_context(contextlib.closing(self._start_postgres()))
        token_file = self.directory / "admin-token"
        if self.postgres and backend == "kubernetes":
            self._replicas = Replicas(self.directory, self.postgres, *place.flags)
            self.flags = self._replicas.flags
            self.nodes = self._replicas.all = [Node(self, 0), Node(self, 1)]
            for node in self.nodes:
                node.flags += ["--advertise", node.address]
        else:
            token_file.write_text(secrets.token_hex(32))
            self.flags = [*place.flags, "--admin-token-file", str(token_file)]
            self.flags += ["--database", self.postgres.new_database()] if self.postgres else []
            self.nodes = [Node(self, 0)]
        self.token = token_file.read_text()
        self.metadata = (("authorization", f"Bearer {self.token}"),)
        for node in self.nodes:
            node.start()
            self.callback(node.stop)
            node.wait_until_it_answers()

    def leader(self):
        return self._replicas.leader() if self._replicas else self.nodes[0]

    def _start_postgres(self):
        tempfile.tempdir = str(self.data)
        try:
            return Postgres()
        finally:
            tempfile.tempdir = None

    def _end_tracking(self):
        """A tracked run's sender is detached, and would wait a day for its service."""
        kill_all(processes_with("MLRUN_HOME", str(self.client_home)))
