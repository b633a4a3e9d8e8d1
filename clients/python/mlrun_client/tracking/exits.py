"""Notices the ways in which a process ends, and changes none of them."""

import atexit
import contextlib
import ctypes
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, Protocol

from mlrun_client.tracking.sink import Ending

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Launchers follow SIGTERM with SIGKILL, so it is better to be brief.
_SIGNAL_WAIT_SECONDS = 5.0


class Mortal(Protocol):
    def flush(self) -> None: ...

    def end(self, ending: Ending, timeout: float = ...) -> None: ...

    def end_at_exit(self, after_signal: int) -> bool: ...


class ExitHooks:
    """Installed once and for good; they do nothing while `owned()` gives no run."""

    def __init__(self, owned: Callable[[], Mortal | None]) -> None:
        self._owned = owned
        self._previous: dict[int, Any] = {}
        self._wakeup: socket.socket | None = None
        self._hooked_pid = 0
        self.handled_signal = 0
        self._is_dying = False
        self._exit_request: SystemExit | None = None
        self._old_error: object = None
        self._real_exit = os._exit

    def install(self) -> None:
        self._old_error = getattr(sys, "last_value", None)
        self.handled_signal, self._exit_request = 0, None
        if not self._hooked_pid:
            # Also how multiprocessing's forked children end.
            self._real_exit, os._exit = os._exit, self._exit_at_once
            if os.name == "posix" and not hasattr(ctypes.CDLL(None), "on_exit"):
                self._listen_to_sys_exit()
        if self._hooked_pid != os.getpid():
            self._hooked_pid = os.getpid()
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)
        if threading.current_thread() is threading.main_thread() and not self._previous:
            self._hook_signals()

    def after_fork(self) -> None:
        for number, previous in self._previous.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, previous)
        self._previous = {}
        if self._wakeup:
            if (other := signal.set_wakeup_fd(-1)) != self._wakeup.fileno():
                signal.set_wakeup_fd(other)
            self._wakeup.close()
            self._wakeup = None

    def _at_exit(self) -> None:
        if not (run := self._owned()):
            return
        error = getattr(sys, "last_value", None)
        # At a prompt, the last exception is not what ended the process.
        if error and error is not self._old_error and not hasattr(sys, "ps1"):
            run.end(Ending.of_exception(error))
        elif not run.end_at_exit(self.handled_signal):
            run.end(Ending.of_exception(self._exit_request or SystemExit(), self.handled_signal))

    def _exit_at_once(self, status: int) -> NoReturn:
        try:
            if run := self._owned():
                ending = Ending.of_status(status, self.handled_signal)
                self._briefly(lambda: run.end(ending, _SIGNAL_WAIT_SECONDS))
        finally:
            self._real_exit(status)

    def _listen_to_sys_exit(self) -> None:
        """The next best thing where `last_word` cannot work."""
        real = sys.exit

        def exit(status: Any = None, /) -> NoReturn:
            if threading.current_thread() is threading.main_thread():
                self._exit_request = SystemExit(status)
            real(status)

        sys.exit = exit

    def _hook_signals(self) -> None:
        for number in _SIGNALS:
            previous = signal.getsignal(number)
            if previous not in (signal.SIG_IGN, None):
                self._previous[number] = previous
                signal.signal(number, self._on_signal)
        if sys.platform == "linux":
            reader, writer = socket.socketpair(type=socket.SOCK_DGRAM)
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            writer.setblocking(False)
            if (taken := signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)) != -1:
                signal.set_wakeup_fd(taken)
                return
            self._wakeup = writer
            threading.Thread(target=self._watch, args=[reader], daemon=True).start()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._is_dying:
            return
        if self._would_kill(number):
            self._die(number)
            return
        self.handled_signal = number
        if run := self._owned():
            self._briefly(run.flush)
        if callable(previous := self._previous.get(number)):
            previous(number, frame)

    def _would_kill(self, number: int) -> bool:
        """Not if a later handler has called ours. Process 1 ignores what it does not handle."""
        was_default = self._previous.get(number) == signal.SIG_DFL
        return was_default and signal.getsignal(number) == self._on_signal and os.getpid() != 1

    def _watch(self, reader: socket.socket) -> None:
        """A main thread that is stuck in C, say in a collective, runs no handler."""
        credentials = struct.Struct("iII")
        while True:
            number, notes, _, _ = reader.recvmsg(1, socket.CMSG_SPACE(credentials.size))
            # A child writes here too, if it is signalled just as it is forked.
            is_ours = notes and credentials.unpack(notes[0][2])[0] == os.getpid()
            if is_ours and self._would_kill(number[0]):
                time.sleep(0.2)
                if not self._is_dying and self._would_kill(number[0]):
                    self._die(number[0])

    def _die(self, number: int) -> None:
        self._is_dying = True
        # Unlike signal.signal, it works on any thread. A second signal now kills at once.
        ctypes.pythonapi.PyOS_setsig(number, None)
        if run := self._owned():
            self._briefly(lambda: run.end(Ending.of_signal(number), _SIGNAL_WAIT_SECONDS))
        os.kill(os.getpid(), number)

    @staticmethod
    def _briefly(work: Callable[[], None]) -> None:
        """On another thread: the interrupted code may hold a lock that `work` needs."""
        with contextlib.suppress(RuntimeError):
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            thread.join(_SIGNAL_WAIT_SECONDS + 1)
