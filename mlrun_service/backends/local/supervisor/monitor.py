"""Measures the replicas, in a thread of its own so that their output never waits for it."""

import collections
import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .processes import Process
from .replica import Replica

if TYPE_CHECKING:
    from mlrun_client.system_monitor import Sampler

_FIRST_SAMPLE_SECONDS = 1.0
_SAMPLE_SECONDS = 5.0
_MEMORY_CHECK_SECONDS = 0.25
# However many processes there are, measuring takes at most this share of one core.
_CPU_SHARE = 0.05


class KernelKills:
    """Linux counts the processes that it kills for memory, without saying which they were."""

    def __init__(self, vmstat: str = "/proc/vmstat") -> None:
        self._vmstat = vmstat
        self._counts = collections.deque([self._count()], maxlen=2)

    def note(self) -> None:
        self._counts.append(self._count())

    def any_lately(self) -> bool:
        """Since the `note` before the last, which may have come between a kill and its exit."""
        return self._count() > self._counts[0]

    def _count(self) -> int:
        with contextlib.suppress(OSError), open(self._vmstat, "rb") as file:
            return next((int(line[9:]) for line in file if line.startswith(b"oom_kill ")), 0)
        return 0


class Monitor(threading.Thread):
    """It changes replicas only through `post`, which runs a call in the supervisor's loop."""

    def __init__(
        self,
        replicas: list[Replica],
        families: Callable[[], dict[str, list[Process]]],
        post: Callable[[Replica, Callable[[], None]], None],
    ) -> None:
        super().__init__(daemon=True)
        self.kernel_kills = KernelKills()
        self._replicas = replicas
        self._families = families
        self._post = post
        self._samplers: dict[Replica, Sampler] = {}
        self._over_limit: set[Replica] = set()
        self._began = time.monotonic()

    def run(self) -> None:
        limited = any(replica.job["memory_limit"] for replica in self._replicas)
        sample_at = self._began + _FIRST_SAMPLE_SECONDS
        rest = 0.0
        reported = False
        while True:
            due_in = _MEMORY_CHECK_SECONDS if limited else sample_at - time.monotonic()
            time.sleep(max(due_in, min(rest, _SAMPLE_SECONDS)))
            cpu_before = time.thread_time()
            if sampling := time.monotonic() >= sample_at:
                sample_at = time.monotonic() + _SAMPLE_SECONDS
            try:
                self._measure(sampling)
            except Exception:
                # A passing fault, such as too little memory, must not end the memory limits.
                if not reported:
                    sys.excepthook(*sys.exc_info())
                reported = True
            rest = (time.thread_time() - cpu_before) / _CPU_SHARE

    def _measure(self, sampling: bool) -> None:
        families = self._families()
        for replica in self._replicas:
            if replica.leader_runs:
                family = families[replica.job["mark"]]
                self._check_memory(replica, family)
                if sampling and family:
                    self._sample(replica, family)
        if sampling:
            self.kernel_kills.note()

    def _check_memory(self, replica: Replica, family: list[Process]) -> None:
        limit = replica.job["memory_limit"]
        # Resident sizes are free to read, and never less than the true use.
        used = sum(process.resident_bytes for process in family)
        if 0 < limit < used:
            from mlrun_client.system_monitor import memory_in_use

            used = memory_in_use(process.pid for process in family)
        if not 0 < limit < used:
            self._over_limit.discard(replica)
        elif replica in self._over_limit:
            self._post(replica, functools.partial(replica.kill_for_memory, used))
        else:
            # One reading can count pages twice, if a process forks or exits during it.
            self._over_limit.add(replica)

    def _sample(self, replica: Replica, family: list[Process]) -> None:
        from mlrun_client.marked_lines import system_line
        from mlrun_client.system_monitor import Sampler

        if replica not in self._samplers:
            self._samplers[replica] = Sampler(gpus=replica.job["gpus"])
        sample = self._samplers[replica].sample(process.pid for process in family)
        line = system_line(sample)
        self._post(replica, functools.partial(replica.output.insert_line, line))
