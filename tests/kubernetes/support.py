"""Shorthands for these tests."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.backends.base import AttemptKey, AttemptPlan
from mlrun_service.runs.names import RunName
from mlrun_service.runs.spec_rules import fill_defaults
from tests.support.cluster import kubectl
from tests.support.service import Run

INSTALLATION = "0123456789abcdef"
RUN = RunName("default", "default", "demo")
# It saves on SIGTERM and exits 0, and in any later attempt completes.
SAVE_AND_EXIT = """
[ $MLRUN_ATTEMPT != 1 ] && echo resumed && exit
trap 'echo saved; exit 0' TERM; echo ready; sleep 600 & wait
"""


def spec_of(**fields):
    spec = RunSpec(**{"image": "trainer:1", "command": ["train"], **fields})
    fill_defaults(spec)
    return spec


def plan_of(run=RUN, number=1, **fields):
    return AttemptPlan(AttemptKey("f" * 32, number), run, spec_of(**fields), {})


def wait_for_reason(backend, run, reason):
    return backend.service.wait_until(run, lambda now: now.status.reason == reason)


def wait_until_active(backend, run):
    return backend.service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)


def gaps(backend, run, **fields):
    return [each.gap for each in backend.service.stream_logs(run, **fields) if each.gap]


def open_gate(backend, run, replica="worker-0"):
    """Lets a program go on that waits with UNTIL_GATE_OPENS."""
    pod = backend.harness.admin.pod(run, replica)
    kubectl("exec", "-n", backend.harness.namespace, pod, "-c", "trainer", "--", "touch", "/tmp/go")


UNTIL_GATE_OPENS = "echo ready; until [ -e /tmp/go ]; do sleep 0.1; done"


@contextlib.contextmanager
def away(service):
    service.kill()
    try:
        yield
    finally:
        service.start()


class Link:
    """A TCP relay in front of the real API server, which a test can cut or freeze."""

    def __init__(self, server):
        target = urlsplit(server)
        self._target = (target.hostname, target.port or 443)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.server = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.down = False
        self._sockets = set()
        self._frozen = set()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_in_use(self):
        return bool(self._sockets)

    def cut(self):
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """The open connections stay open and carry nothing more. New ones work."""
        self._frozen |= self._sockets

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        for each in self._frozen:
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.down:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets |= {near, far}
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and source not in self._frozen:
                sink.sendall(data)
        if source not in self._frozen:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
            self._sockets.discard(source)
            source.close()
