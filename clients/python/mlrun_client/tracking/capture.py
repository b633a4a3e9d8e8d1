"""Copies what a tracked process prints into its spool."""

import contextlib
import functools
import io
import os
import socket
import subprocess
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from mlrun_client.tracking.notices import say_once
from mlrun_client.tracking.relay import CHUNK_BYTES, copy_window_size
from mlrun_client.tracking.sink import write_all
from mlrun_client.tracking.spool import Spool, python_command

_DRAIN_SECONDS = 10
# A child may keep the pipe open for ever.
_FORWARD_SECONDS = 1


def start(spool: Spool) -> "DescriptorCapture | NotebookCapture":
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    return NotebookCapture(spool) if in_notebook else DescriptorCapture(spool)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


class _Channel(NamedTuple):
    descriptors: tuple[int, ...]
    source: int  # reads what is written to them
    original: int


class DescriptorCapture:
    """Passes descriptors 1 and 2 through a relay, so C libraries and children are heard too.

    A thread could not be the relay: it would deadlock with C code that prints while it holds the
    GIL, and lose the last words of a process that crashes.
    """

    def __init__(self, spool: Spool) -> None:
        # One channel for one destination keeps the two streams in order.
        groups = [(1, 2)] if os.path.sameopenfile(1, 2) else [(1,), (2,)]
        ends = [_open_like(group[0]) for group in groups]
        self._channels = [
            _Channel(group, source, os.dup(group[0]))
            for group, (source, _) in zip(groups, ends, strict=True)
        ]
        self._forwarders: list[threading.Thread] = []
        self._control, theirs = socket.socketpair()
        passed = [theirs.fileno(), *(fd for each in self._channels for fd in each[1:])]
        with theirs:
            self._relay = subprocess.Popen(
                python_command("relay", spool.directory, *passed),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                cwd="/",
                start_new_session=True,
            )
        self.pids = [self._relay.pid]
        _flush_streams()
        for group, (_, inlet) in zip(groups, ends, strict=True):
            for descriptor in group:
                os.dup2(inlet, descriptor)
            os.close(inlet)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def tick(self) -> None:
        if self._channels and self._relay.poll() is not None:
            # We hold the reading ends too, so that the relay's death loses no print.
            for channel in self._restore():
                forwarder = threading.Thread(target=_forward, args=[channel], daemon=True)
                forwarder.start()
                self._forwarders.append(forwarder)
            say_once("The run's output is no longer being captured.")

    def stop(self) -> None:
        _flush_streams()
        channels = self._restore()
        if self._relay_drains():
            _close(channels)
        else:
            for channel in channels:
                os.set_blocking(channel.source, False)
                _forward(channel)
        for forwarder in self._forwarders:
            forwarder.join(_FORWARD_SECONDS)

    def _relay_drains(self) -> bool:
        """Ask it to pass on what is left. False if it has died."""
        try:
            with self._control:
                self._control.settimeout(_DRAIN_SECONDS)
                self._control.send(b".", getattr(socket, "MSG_NOSIGNAL", 0))
                return bool(self._control.recv(1))
        except OSError as error:
            return isinstance(error, TimeoutError)

    def after_fork(self) -> None:
        channels, self._channels = self._channels, []
        _close(channels)
        self._control.close()

    def _restore(self) -> list[_Channel]:
        channels, self._channels = self._channels, []
        for channel in channels:
            for descriptor in channel.descriptors:
                os.dup2(channel.original, descriptor)
        return channels


def _open_like(descriptor: int) -> tuple[int, int]:
    """The reading and writing ends of a pipe, or of a terminal in place of a terminal."""
    if not os.isatty(descriptor):
        return os.pipe()
    source, inlet = os.openpty()
    settings = termios.tcgetattr(inlet)
    settings[1] &= ~termios.OPOST  # The real terminal adds the carriage returns.
    termios.tcsetattr(inlet, termios.TCSANOW, settings)
    copy_window_size(descriptor, source)
    return source, inlet


def _forward(channel: _Channel) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(channel.source, CHUNK_BYTES):
            write_all(channel.original, data)
    _close([channel])


def _close(channels: list[_Channel]) -> None:
    for channel in channels:
        os.close(channel.source)
        os.close(channel.original)


class NotebookCapture:
    """Listens in on the kernel's streams, into which the kernel itself feeds the descriptors."""

    def __init__(self, spool: Spool) -> None:
        self.pids: list[int] = []
        self._spool = spool
        self._written: deque[str] = deque(maxlen=1_000_000)
        self._is_listening = True
        self._streams: list[Any] = [sys.stdout, sys.stderr]
        self._thread = threading.local()
        self._listen()
        # IPython wraps `write` for each cell, and then puts back the one from before the cell.
        self._events = sys.modules["IPython"].get_ipython().events
        self._events.register("pre_run_cell", self._listen)

    def _listen(self, _: object = None) -> None:
        for stream in self._streams:
            if getattr(stream.write, "func", None) != self._write:
                stream.write = functools.partial(self._write, stream.write)

    def _write(self, write: Callable[[str], object], text: str) -> object:
        # One of these may wrap another, with IPython's in between.
        is_inner = getattr(self._thread, "is_writing", False)
        self._thread.is_writing = True
        try:
            result = write(text)
        finally:
            self._thread.is_writing = is_inner
        if self._is_listening and not is_inner:
            self._written.append(text)
        return result

    def tick(self) -> None:
        text = "".join(self._written.popleft() for _ in range(len(self._written)))
        starts = range(0, len(text), CHUNK_BYTES)
        if text:
            self._spool.output.append((time.time(), text[at : at + CHUNK_BYTES]) for at in starts)

    def stop(self) -> None:
        self._is_listening = False
        self._events.unregister("pre_run_cell", self._listen)
        self.tick()

    def after_fork(self) -> None:
        self._is_listening = False
