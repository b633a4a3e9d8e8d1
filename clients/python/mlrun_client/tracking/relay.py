"""The process that passes a tracked process's output on, and keeps a copy in the spool.

It lives until the last child that inherited the output has closed it.
"""

import codecs
import contextlib
import os
import select
import termios
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from mlrun_client.tracking.sink import write_all
from mlrun_client.tracking.spool import Spool

CHUNK_BYTES = 1 << 16
_MOST_WAITING_CHUNKS = 100_000
_SAVE_SECONDS = 0.1
# More than a pipe holds, so that a child who never pauses cannot hold up the end.
_MOST_DRAINED_CHUNKS = 256


def copy_window_size(terminal: int, stand_in: int) -> None:
    with contextlib.suppress(termios.error):
        termios.tcsetwinsize(stand_in, termios.tcgetwinsize(terminal))


class _Recorder:
    """Writes on a thread of its own, so that a slow disk does not slow the output."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._writer = spool.join_writers()
        self._chunks: deque[tuple[float, str]] = deque(maxlen=_MOST_WAITING_CHUNKS)
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_saving)
        self._thread.start()

    def add(self, source: int, data: bytes) -> None:
        if not self._stopped.is_set():
            if source not in self._decoders:
                self._decoders[source] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            self._chunks.append((time.time(), self._decoders[source].decode(data)))

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _keep_saving(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopped.wait(_SAVE_SECONDS)
            if self._chunks:
                with contextlib.suppress(OSError):
                    self._spool.output.append(self._take())
        os.close(self._writer)

    def _take(self) -> Iterator[tuple[float, str]]:
        began, text = 0.0, ""
        for _ in range(len(self._chunks)):
            when, more = self._chunks.popleft()
            if text and len(text) + len(more) > CHUNK_BYTES:
                yield began, text
                text = ""
            began, text = began if text else when, text + more
        yield began, text


class _Relay:
    def __init__(self, destinations: dict[int, int], recorder: _Recorder) -> None:
        self._destinations = destinations
        self._recorder = recorder
        self._terminals = {each for each in destinations.values() if os.isatty(each)}

    def run(self, control: int) -> None:
        """A byte on `control`, or its end, means that the run is over. A byte answers it."""
        while control not in self._pass_on(0.25, control):
            pass
        for _ in range(_MOST_DRAINED_CHUNKS):
            if not self._pass_on(0):
                break
        self._recorder.stop()
        with contextlib.suppress(OSError):
            os.write(control, b".")
        os.close(control)
        while self._destinations:
            self._pass_on(0.25)

    def _pass_on(self, timeout: float, *also: int) -> list[int]:
        # Not poll, which macOS lacks for terminals.
        ready: list[int] = select.select([*self._destinations, *also], [], [], timeout)[0]
        for source, destination in list(self._destinations.items()):
            if destination in self._terminals:
                copy_window_size(destination, source)
            if source not in ready:
                continue
            try:
                data = os.read(source, CHUNK_BYTES)
            except OSError:  # How a terminal says that its last writer has gone.
                data = b""
            if data:
                self._recorder.add(source, data)
                write_all(destination, data)
            else:
                os.close(self._destinations.pop(source))
        return ready


def main(directory: str, *descriptors: str) -> None:
    # Copies have low numbers, which `select` needs.
    control, *ends = (os.dup(int(each)) for each in descriptors)
    for each in descriptors:
        os.close(int(each))
    recorder = _Recorder(Spool(Path(directory)))
    try:
        _Relay(dict(zip(ends[::2], ends[1::2], strict=True)), recorder).run(control)
    finally:
        recorder.stop()
