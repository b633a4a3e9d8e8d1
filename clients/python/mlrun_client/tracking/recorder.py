"""Moves what a run logs from memory to its sink, on a thread of its own."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

from mlrun_client.tracking import facts
from mlrun_client.tracking.config import as_texts
from mlrun_client.tracking.notices import reporting
from mlrun_client.tracking.points import PointBuffer
from mlrun_client.tracking.sink import END_WAIT_SECONDS, Ending, Sink

_FLUSH_SECONDS = 0.2
_FIRST_SAMPLE_SECONDS = 1.0
_SAMPLE_SECONDS = 5.0
_FACTS_WAIT_SECONDS = 2.0


class Recorder:
    def __init__(self, sink: Sink, sample_system: bool) -> None:
        self.sink = sink
        self.points = PointBuffer()
        self.owner = os.getpid()
        self.has_ended = False
        # In a forked child, and during exit: whoever logs must then flush.
        self.is_unattended = False
        self._configs: deque[tuple[str, Mapping[str, str]]] = deque()
        self._flushing = threading.RLock()
        self._ending = threading.Lock()
        self._stopped = threading.Event()
        # Imports happen here: one on a thread could be cut in half by a fork.
        sample = _system_sampler(sink) if sample_system else None
        threading.Thread(target=self._attend, name="mlrun", daemon=True).start()
        if sample:
            threading.Thread(target=self._keep_sampling, args=[sample], daemon=True).start()
        directory = facts.script_directory()
        self._finder = threading.Thread(target=self._find_facts, args=[directory], daemon=True)
        self._finder.start()

    def add_configs(self, field: str, pairs: Mapping[str, object]) -> None:
        if pairs:
            self._configs.append((field, as_texts(pairs)))

    def flush(self) -> None:
        with self._flushing, reporting("record the run's data"):
            merged: dict[str, dict[str, str]] = {}
            while self._configs:
                field, pairs = self._configs.popleft()
                merged.setdefault(field, {}).update(pairs)
            for field, pairs in merged.items():
                self.sink.write_configs(field, pairs)
            if blocks := self.points.take():
                self.sink.write_points(blocks)

    def end(self, ending: Ending, timeout: float = END_WAIT_SECONDS, traceback: str = "") -> None:
        if os.getpid() != self.owner or not self._ending.acquire(blocking=False):
            return
        self._stop()
        self.has_ended = True
        with reporting("finish the run"):
            if traceback:
                self.sink.write_traceback(traceback)
            self.sink.close(ending, timeout)

    def end_at_exit(self, after_signal: int) -> bool:
        self._stop()
        with reporting("finish the run"):
            return self.sink.close_at_exit(after_signal)
        return False

    def after_fork(self) -> None:
        """What is buffered is the parent's to write."""
        self.points, self._configs, self._flushing = PointBuffer(), deque(), threading.RLock()
        self.is_unattended = True
        self.sink.after_fork()

    def _stop(self) -> None:
        self._stopped.set()
        self.is_unattended = True
        self.flush()
        self._finder.join(_FACTS_WAIT_SECONDS)
        self.flush()

    def _attend(self) -> None:
        while not self._stopped.wait(_FLUSH_SECONDS):
            self.flush()
            with self._flushing, reporting("look after the run"):
                if not self._stopped.is_set():
                    self.sink.tick()

    def _keep_sampling(self, sample: Callable[[], Mapping[str, float]]) -> None:
        due = time.monotonic() + _FIRST_SAMPLE_SECONDS
        while not self._stopped.wait(due - time.monotonic()):
            due = time.monotonic() + _SAMPLE_SECONDS
            with reporting("sample the system"):
                values = sample()
                with self._flushing:
                    if not self._stopped.is_set():
                        self.sink.write_system(values)

    def _find_facts(self, directory: str) -> None:
        if self.sink.rank == 0:
            with reporting("describe the software and hardware"):
                self.add_configs("software_configs", facts.software(directory))
                self.add_configs("hardware_configs", facts.hardware())


def _system_sampler(sink: Sink) -> Callable[[], Mapping[str, float]] | None:
    try:
        import psutil

        from mlrun_client.system_monitor import Sampler, own_process_tree
    except ImportError:
        return None
    sampler = Sampler()

    def sample() -> Mapping[str, float]:
        pids = set(own_process_tree())
        for helper in pids.intersection(sink.helper_pids()):
            pids -= {helper, *(each.pid for each in psutil.Process(helper).children(True))}
        return sampler.sample(pids)

    return sample
