"""Finding and signalling all that descends from a replica, wherever it has moved."""

import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from .protocol import MARK_VARIABLE

_PR_SET_CHILD_SUBREAPER = 36
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "busybox")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    birth: str  # tells it from every other process that had or will have its pid
    parent: int
    session: int
    resident_bytes: int


class _Proc:
    """Linux. Unlike psutil's, these start times stay the same when the clock is set."""

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def look_up(self, pid: int) -> Process | None:
        # The name before the parenthesis may hold anything. proc_pid_stat(5) lists the fields.
        fields = self._read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        # A process whose main thread has gone looks like a zombie while other threads run.
        if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
            return None
        birth = f"{self._boot}/{int(fields[19])}"
        return Process(pid, birth, int(fields[1]), int(fields[3]), int(fields[21]) * _PAGE_BYTES)

    def mark(self, pid: int) -> str:
        environment = b"\0" + self._read(f"/proc/{pid}/environ")
        value = environment.partition(f"\0{MARK_VARIABLE}=".encode())[2].partition(b"\0")[0]
        return value.decode(errors="replace")

    def program(self, pid: int) -> str:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{pid}/exe")
        return ""

    @functools.cached_property
    def _boot(self) -> str:
        return self._read("/proc/sys/kernel/random/boot_id").decode().strip()

    def _read(self, path: str) -> bytes:
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""


class _Psutil:
    """Any other system."""

    def pids(self) -> list[int]:
        import psutil

        return [pid for pid in psutil.pids() if pid]

    def look_up(self, pid: int) -> Process | None:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                birth, resident = str(process.create_time()), process.memory_info().rss
                return Process(pid, birth, process.ppid(), os.getsid(pid), resident)
        return None

    def mark(self, pid: int) -> str:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            return psutil.Process(pid).environ().get(MARK_VARIABLE, "")
        return ""

    def program(self, pid: int) -> str:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            return psutil.Process(pid).exe()
        return ""


_system = _Proc() if sys.platform == "linux" else _Psutil()


def birth_of(pid: int) -> str:
    """Empty if the process has ended."""
    process = _system.look_up(pid)
    return process.birth if process else ""


def adopt_orphans() -> bool:
    """Become the parent of descendants that lose theirs, where the system allows it."""
    with contextlib.suppress(ImportError, OSError):
        if sys.platform == "linux":
            import ctypes

            arguments = [ctypes.c_ulong(value) for value in (1, 0, 0, 0)]
            return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments)
    return False


def find_families(
    marks: Iterable[str], leaders: Mapping[int, str], adopter: int | None = None
) -> dict[str, list[Process]]:
    """The live processes of each mark's replica.

    `leaders` maps replicas' first processes, which each began a session, to their marks. A family
    is those and all that carry the mark, with their children and the rest of their sessions.
    If all orphans become `adopter`'s children, the ones that no replica explains are under "".
    """
    table = [process for pid in _system.pids() if (process := _system.look_up(pid))]
    children: dict[int, list[Process]] = {}
    sessions: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
        sessions.setdefault(process.session, []).append(process)
    # A replica's process is in the supervisor's session for an instant before it begins its own.
    sessions.pop(os.getsid(0), None)
    families: dict[str, list[Process]] = {mark: [] for mark in (*marks, "")}
    placed = {os.getpid()}

    def place(relatives: list[Process], mark: str) -> None:
        while relatives:
            process = relatives.pop()
            if process.pid not in placed:
                placed.add(process.pid)
                families[mark].append(process)
                relatives += children.get(process.pid, []) + sessions.pop(process.session, [])

    for leader, mark in leaders.items():
        place(sessions.pop(leader, []), mark)
    suspects = table if adopter is None else children.get(adopter, [])
    for process in suspects:
        if process.pid not in placed and (mark := _system.mark(process.pid)) and mark in families:
            place([process], mark)
    if adopter is not None:
        place(list(suspects), "")
    return families


def due_for_sigterm(family: list[Process], warned: Container[int]) -> list[Process]:
    """Those, not yet warned, that have no parent to pass a SIGTERM on, as a shell does not.

    A trainer must be able to save its work, and PyTorch raises if its data loaders are killed.
    """
    pids = {process.pid for process in family}
    due = [each for each in family if each.parent not in pids and each.pid not in warned]
    for process in due:
        if os.path.basename(_system.program(process.pid)) in _SHELLS:
            due += [
                each for each in family if each.parent == process.pid and each.pid not in warned
            ]
    return due


def send_signal(pid: int, birth: str, number: int) -> bool:
    """False if the process is not ours to signal, so that nobody waits for it to end."""
    try:
        if birth and birth_of(pid) == birth:
            os.kill(pid, number)
    except ProcessLookupError:
        pass
    except PermissionError:
        return False
    return True


def kill_all(families: Callable[[], Mapping[str, list[Process]]]) -> None:
    """Return once `families` finds nothing more that we may kill."""
    while True:
        found = [process for family in families().values() for process in family]
        reached = [send_signal(process.pid, process.birth, signal.SIGKILL) for process in found]
        if not any(reached):
            return
        time.sleep(0.02)
