"""The scratch directory and the processes of one piece of work."""

import asyncio
import contextlib
import multiprocessing
import socket
import subprocess
import tempfile
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import uvloop

from benchmarks.peers.connections import Connection
from benchmarks.peers.environments import OURS, program
from tests.support.service import Service, clean_environment

_PATIENCE_SECONDS = 900

Opened = TypeVar("Opened", bound=Connection)


class Stage(contextlib.ExitStack):
    """Whatever it starts is gone when it exits, so no work weighs on the next."""

    def __enter__(self) -> Self:
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # It never pauses, because a server hangs up on a connection that ignores its pings.
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        return self

    def run(self, coroutine: Coroutine) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(_PATIENCE_SECONDS)

    def connect(self, connection: Opened, address: str) -> Opened:
        self.run(connection.open(address))
        self.callback(self._loop.call_soon_threadsafe, connection.close)
        return connection

    def service(self) -> Service:
        service = Service(self.directory / OURS).start()
        self.callback(service.close)
        return service

    def spawn(self, command: list[str], **options: Any) -> psutil.Popen:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, **options)
        self.callback(kill_tree, process)
        return process

    def driver(self, name: str, side: str = "", env: dict[str, str] | None = None) -> "Driver":
        return Driver(self, name, side or name, env or {})


class Driver:
    """A module of `drivers` in a process of its own, under the Python of its side."""

    def __init__(self, stage: Stage, name: str, side: str, env: dict[str, str]) -> None:
        self._log = stage.directory / f"{name}-driver.log"
        self._pipe, theirs = multiprocessing.Pipe()
        stage.enter_context(self._pipe)
        with theirs, self._log.open("ab") as log:
            self.process = stage.spawn(
                [program(side), "-m", "benchmarks.peers.drivers", name, str(theirs.fileno())],
                env=clean_environment() | env,
                pass_fds=[theirs.fileno()],
                stdout=log,
                stderr=log,
            )

    def begin(self, function: str, *arguments: Any) -> None:
        self._pipe.send((function, arguments))

    def result(self) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            if self._pipe.poll(_PATIENCE_SECONDS):
                return self._pipe.recv()
        with contextlib.suppress(psutil.TimeoutExpired):
            # Lets it finish its traceback.
            self.process.wait(10)
        raise RuntimeError(f"The driver gave no result:\n{self._log.read_text()}")

    def call(self, function: str, *arguments: Any) -> Any:
        self.begin(function, *arguments)
        return self.result()


def process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def kill_tree(process: psutil.Popen) -> None:
    if process.poll() is None:
        for each in process_tree(process.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.communicate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
