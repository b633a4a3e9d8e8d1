"""Runs the real service with a trap on both sides of every commit and backend call.

Services are forked from one process that has imported this module, since a thousand restarts
would otherwise be spent on imports.
"""

import contextlib
import ctypes
import functools
import os
import re
import signal
from multiprocessing import sharedctypes

import aiohttp

from mlrun_service import command, election, server  # noqa: F401
from mlrun_service.backends.kubernetes import KubernetesBackend, cluster  # noqa: F401
from mlrun_service.backends.local import LocalBackend
from mlrun_service.control import orphans, runs
from mlrun_service.store.postgres.database import PostgresDatabase
from mlrun_service.store.sqlite import SqliteDatabase

BACKENDS = (LocalBackend, KubernetesBackend)
BACKEND_CALLS = ("launch", "observe", "stop", "fetch_outputs", "release", "forget", "list_attempts")


class Trap(ctypes.Structure):
    """Shared with a service, which signals itself at the `countdown`th point that matches.

    Points have names like "after commit", "before launch" and "before POST jobs".
    """

    _fields_ = (
        ("countdown", ctypes.c_int),
        ("signal", ctypes.c_int),
        ("pattern", ctypes.c_char * 200),
        ("sprung_at", ctypes.c_char * 200),
    )

    @classmethod
    def shared(cls):
        return sharedctypes.RawValue(cls)

    def set(self, countdown, pattern="", how=signal.SIGKILL):
        self.sprung_at, self.pattern, self.signal = b"", pattern.encode(), how
        self.countdown = countdown

    def reach(self, point):
        if self.countdown > 0 and re.search(self.pattern, point.encode()):
            self.countdown -= 1
            if self.countdown == 0:
                self.sprung_at = point.encode()
                signal.raise_signal(self.signal)


def _surround(trap, owner, method, name):
    original = getattr(owner, method)

    @functools.wraps(original)
    async def trapped(*arguments, **options):
        trap.reach(f"before {name}")
        result = await original(*arguments, **options)
        trap.reach(f"after {name}")
        return result

    setattr(owner, method, trapped)


def _surround_cluster_changes(trap):
    """With the connection in hand and the lease already checked: the worst place to freeze."""
    send, receive = aiohttp.ClientRequest.send, aiohttp.ClientResponse.start

    def reach(side, message):
        kind = re.search(r"/namespaces/[^/]+/([a-z]+)", message.url.path)
        if kind and message.method != "GET":
            trap.reach(f"{side} {message.method} {kind[1]}")

    async def trapped_send(request, connection):
        reach("before", request)
        return await send(request, connection)

    async def trapped_receive(response, connection):
        await receive(response, connection)
        reach("after", response)
        return response

    aiohttp.ClientRequest.send, aiohttp.ClientResponse.start = trapped_send, trapped_receive


def _surround_log_reads(trap, backend):
    original = backend.read_logs

    async def read_logs(*arguments):
        trap.reach("before read_logs")
        async with contextlib.aclosing(original(*arguments)) as reads:
            async for read in reads:
                trap.reach("after read_logs")
                yield read

    backend.read_logs = read_logs


def _ignore_etags():
    assert runs.check_etag
    runs.check_etag = lambda run, etag: None


def _ignore_log_positions():
    for backend in BACKENDS:
        backend.read_logs = lambda self, plan, replica, _, read=backend.read_logs: read(
            self, plan, replica, ""
        )


def _ignore_the_lease():
    storage = election.Storage
    election.Storage = lambda runs, output, _, lost: storage(runs, output, lambda: True, lost)


# Each takes a guard out of the service, which the checker must then notice.
GUARDS = {"etag": _ignore_etags, "log-position": _ignore_log_positions, "lease": _ignore_the_lease}


def serve(arguments, environment, log_file, trap, without_guard):
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.clear()
    os.environ.update(environment)
    for database in (SqliteDatabase, PostgresDatabase):
        _surround(trap, database, "_transact", "commit")
    for backend in BACKENDS:
        for call in BACKEND_CALLS:
            _surround(trap, backend, call, call)
        _surround_log_reads(trap, backend)
    _surround_cluster_changes(trap)
    # So that more sweeps race with everything else.
    assert orphans._SWEEP_EVERY_SECONDS
    orphans._SWEEP_EVERY_SECONDS = 20.0
    if without_guard:
        GUARDS[without_guard]()
    command.main(arguments, prog_name="mlrun-service")
