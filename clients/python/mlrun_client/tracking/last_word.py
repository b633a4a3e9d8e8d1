"""Learns the exit status of this very process, to end its run by.

Python shows `atexit` hooks nothing of a SystemExit, and replacing `sys.exit` would miss both
`raise SystemExit(1)` and `sys.exit(main())`, which looks `exit` up before `main` calls `init`.
glibc's exit handlers do get the status, but Python is gone by then. So they are `fputc`, which
writes the status to a small process, and `pclose`, which waits for it.
"""

import ctypes
import os
import shlex
import signal
from pathlib import Path

from mlrun_client.tracking.sink import END_WAIT_SECONDS, Ending
from mlrun_client.tracking.spool import Spool, python_command


def arrange(spool: Spool, after_signal: int) -> bool:
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit"):
        return False
    arguments = (spool.directory, spool.say_notices(), int(after_signal))
    command = shlex.join(python_command("last_word", *arguments))
    libc.popen.restype = ctypes.c_void_p
    if not (pipe := libc.popen(os.fsencode(f"exec {command}"), b"we")):
        return False
    # They run in the opposite order.
    libc.__cxa_atexit(libc.pclose, ctypes.c_void_p(pipe), None)
    libc.on_exit(libc.fputc, ctypes.c_void_p(pipe))
    return True


def main(directory: str, notices_said: str, after_signal: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if status := os.read(0, 1):
        spool = Spool(Path(directory))
        spool.end(Ending.of_status(status[0], int(after_signal)))
        spool.await_delivery(END_WAIT_SECONDS, int(notices_said))
