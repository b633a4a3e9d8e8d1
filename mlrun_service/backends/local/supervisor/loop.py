"""The supervisor's life: claim the attempt, start its replicas, and see each one to its end."""

import collections
import contextlib
import json
import os
import resource
import selectors
import signal
import sys
import time
from collections.abc import Callable

from . import protocol
from .exits import Reaper
from .journal import Claimed, JournalWriter, Started
from .monitor import Monitor
from .output import MAX_FRAME_BYTES, AttemptOutput
from .processes import Process, adopt_orphans, birth_of, find_families, kill_all
from .protocol import Job
from .replica import Replica

_SWEEP_SECONDS = 0.05
# Lets unbuffered lines gather in the pipe, where they cost less than a frame each.
_GATHER_SECONDS = 0.001
_TERMINATING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def main(directory: str) -> None:
    """The service passes down the directory's lock, and the doorbell as standard output."""
    job: Job = json.loads(sys.stdin.buffer.read())
    if os.fork():
        os._exit(0)
    sys.path += job["library_paths"]
    _allow_descriptors(3 * len(job["replicas"]) + 64)
    Supervisor(directory, job).run()
    os._exit(0)


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


class Supervisor:
    def __init__(self, directory: str, job: Job) -> None:
        self._directory = directory
        self._job = job
        self._journal = JournalWriter(f"{directory}/{protocol.JOURNAL}")
        self._output = AttemptOutput(
            f"{directory}/{protocol.OUTPUT}", len(job["replicas"]), job["output_cap"]
        )
        self._replicas = [
            Replica(rank, each, self._output.writers[rank])
            for rank, each in enumerate(job["replicas"])
        ]
        self._live = set(self._replicas)
        self._leaders: dict[int, Replica] = {}
        self._reaper = Reaper()
        self._adopts = adopt_orphans()
        self._monitor = Monitor(self._replicas, self._families, self._post)
        self._posted: collections.deque[tuple[Replica, Callable[[], None]]] = collections.deque()
        self._selector = selectors.DefaultSelector()
        self._wakeups, self._wake = os.pipe()
        self._deadline = self._sweep_at = float("inf")

    def run(self) -> None:
        self._listen_for_signals()
        self._claim()
        if self._job["time_limit"] is not None:
            self._deadline = time.monotonic() + self._job["time_limit"]
        for replica in self._replicas:
            self._start(replica)
        self._monitor.start()
        while self._live or self._journal.unwritten:
            self._step()
        # A process that forks and exits while the table is being read can be missed once.
        self._reap()
        if not self._reaper.childless:
            kill_all(self._families)
        self._journal.sync()

    def _listen_for_signals(self) -> None:
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self._selector.register(self._wakeups, selectors.EVENT_READ)
        # A handled signal also returns to its default in replicas, if the service ignored it.
        for number in (signal.SIGCHLD, protocol.STOP_SIGNAL, protocol.KILL_SIGNAL, *_TERMINATING):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _claim(self) -> None:
        """Nothing starts until the claim would survive a power loss."""
        pid = os.getpid()
        marks = [replica.job["mark"] for replica in self._replicas]
        self._journal.add(Claimed(event="claimed", pid=pid, birth=birth_of(pid), marks=marks))
        self._journal.flush()
        self._journal.sync()
        for path in (self._directory, os.path.dirname(self._directory)):
            directory = os.open(path, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)

    def _start(self, replica: Replica) -> None:
        now = time.time_ns()
        replica.start(self._job)
        if replica.pipe is not None:
            self._selector.register(replica.pipe, selectors.EVENT_READ, replica)
        if not replica.leader:
            self._sweep_at = 0
            return
        pid = replica.leader.pid
        self._leaders[pid] = replica
        self._reaper.watch(pid)
        self._journal.add(
            Started(event="started", rank=replica.rank, pid=pid, birth=birth_of(pid), time_ns=now)
        )
        with contextlib.suppress(OSError):
            self._journal.flush()
        if replica is self._replicas[-1]:
            self._ring(protocol.JOURNAL_RING)

    def _step(self) -> None:
        wait = min(self._deadline, self._sweep_at) - time.monotonic()
        largest_read = 0
        for key, _ in self._selector.select(min(max(wait, 0), 3600)):
            if key.data is None:
                self._handle_signals(os.read(self._wakeups, 4096))
            else:
                largest_read = max(largest_read, self._copy_output(key.data))
        while self._posted:
            replica, call = self._posted.popleft()
            if replica in self._live:
                call()
                self._ring(replica.rank)
                self._sweep_at = 0 if replica.cause else self._sweep_at
        if time.monotonic() >= self._deadline:
            self._deadline = float("inf")
            self._stop_all("TIMED_OUT", "It reached the run's timeout.", self._job["stop_grace"])
        if time.monotonic() >= self._sweep_at:
            self._sweep()
        self._output.trim()
        if 0 < largest_read < MAX_FRAME_BYTES // 4:
            time.sleep(_GATHER_SECONDS)

    def _copy_output(self, replica: Replica) -> int:
        size = replica.copy_output()
        if size is None:
            self._close_pipe(replica)
        elif size:
            self._ring(replica.rank)
        return size or 0

    def _close_pipe(self, replica: Replica) -> None:
        if replica.pipe is not None:
            self._selector.unregister(replica.pipe)
            os.close(replica.pipe)
            replica.pipe = None

    def _handle_signals(self, numbers: bytes) -> None:
        self._reap()
        for number in numbers:
            if number == protocol.STOP_SIGNAL:
                self._stop_all("STOPPED", "", self._job["stop_grace"])
            elif number == protocol.KILL_SIGNAL:
                self._stop_all("STOPPED", "", 0)
            elif number in _TERMINATING:
                message = f"Its supervisor was sent {signal.Signals(number).name}."
                self._stop_all("LOST", message, self._job["stop_grace"])

    def _reap(self) -> None:
        for pid, status in self._reaper.reap():
            if (replica := self._leaders.get(pid)) and replica.leader_runs:
                for_memory = self._monitor.kernel_kills.any_lately()
                replica.leader_exited(status, self._job["stop_grace"], for_memory)
                self._sweep_at = 0

    def _stop_all(self, cause: str, message: str, grace: float) -> None:
        self._reap()
        for replica in self._live:
            replica.stop(cause, message, grace)
        self._sweep_at = 0

    def _sweep(self) -> None:
        """Press the ending replicas, and report those of which nothing remains."""
        ending = sorted(
            (replica for replica in self._live if replica.cause),
            key=lambda replica: replica.end_ns or float("inf"),
        )
        families = {} if self._adopts and self._reaper.childless else self._families()
        # Orphans that no replica explains last as long as any replica might need them.
        strays = families.get("", []) if len(ending) == len(self._live) else []
        earlier_remains = False
        for replica in ending:
            family = families.get(replica.job["mark"], [])
            if replica is ending[-1]:
                family = family + strays
            remains = replica.press(family)
            if not remains and not earlier_remains:
                self._end(replica)
            # Were a later failure reported first, it would take the blame.
            earlier_remains |= remains and bool(replica.end_ns)
        with contextlib.suppress(OSError):
            self._journal.flush()
        self._ring(protocol.JOURNAL_RING)
        unfinished = self._live.intersection(ending) or self._journal.unwritten
        self._sweep_at = time.monotonic() + _SWEEP_SECONDS if unfinished else float("inf")

    def _end(self, replica: Replica) -> None:
        replica.copy_last_output()
        self._close_pipe(replica)
        self._live.remove(replica)
        if replica.leader:
            del self._leaders[replica.leader.pid]
        self._journal.add(replica.ending())

    def _families(self) -> dict[str, list[Process]]:
        return find_families(
            [replica.job["mark"] for replica in self._replicas],
            {pid: replica.job["mark"] for pid, replica in self._leaders.copy().items()},
            os.getpid() if self._adopts else None,
        )

    def _post(self, replica: Replica, call: Callable[[], None]) -> None:
        self._posted.append((replica, call))
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def _ring(self, ring: int) -> None:
        # The service may be away or behind. It looks at everything when it catches up.
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(sys.stdout.fileno(), protocol.RING.pack(ring))
