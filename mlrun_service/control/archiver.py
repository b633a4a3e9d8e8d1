"""Follows each replica of an attempt once, into the archive."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from itertools import accumulate

from mlrun_service.backends.base import AttemptPlan, Backend, BackendUnavailable
from mlrun_service.control.log_writer import PASSING_ERRORS, LogWriter
from mlrun_service.control.metric_recording import MetricRecorder
from mlrun_service.control.tasks import backoff_delays, cancel_all
from mlrun_service.control.turns import Turns
from mlrun_service.runs.lines import secret_patterns
from mlrun_service.store.logs import LogStore, Source

_log = logging.getLogger(__name__)

_SHOW_UNFINISHED_AFTER = 0.25
# A steady trickle is gathered for this long, or each line would cost a commit and a row.
_GATHER_SECONDS = 0.02
_SMALL_READ_BYTES = 32 << 10


class Archiver:
    def __init__(self, logs: LogStore, cap_per_attempt: int, recorder: MetricRecorder) -> None:
        self.logs = logs
        self.recorder = recorder
        self.cap_per_attempt = cap_per_attempt
        self.turns = Turns()
        # When the output was printed that each source is writing, or is failing to.
        self.unarchived: dict[Source, int] = {}

    @property
    def lag(self) -> float:
        now = time.time_ns()
        return max(now - min(self.unarchived.values(), default=now), 0) / 1e9

    def follow(self, backend: Backend, plan: AttemptPlan, secrets: Iterable[str]) -> "Following":
        return Following(self, backend, plan, secret_patterns(secrets))


class Following:
    """The archiving of one attempt, from wherever an earlier service left it."""

    def __init__(
        self, archiver: Archiver, backend: Backend, plan: AttemptPlan, secrets: list[bytes]
    ) -> None:
        self._logs = archiver.logs
        self._recorder = archiver.recorder
        self._turns = archiver.turns
        self._unarchived = archiver.unarchived
        self._cap = archiver.cap_per_attempt // len(plan.replicas)
        self._backend = backend
        self._plan = plan
        self._secrets = secrets
        self._last_output = time.monotonic()
        first_ranks = accumulate((each.processes or 1 for each in plan.replicas), initial=0)
        self._tasks = [
            asyncio.create_task(self._follow(each.name, rank))
            for each, rank in zip(plan.replicas, first_ranks, strict=False)
        ]

    @property
    def silence(self) -> float:
        """Seconds for which we have been listening and no replica has printed."""
        return time.monotonic() - self._last_output

    def reset_silence(self) -> None:
        self._last_output = time.monotonic()

    async def drain(self) -> None:
        """Wait until the log is whole and the run shows all that was reported in it."""
        await asyncio.wait(self._tasks)
        try:
            await self._recorder.publisher.publish(self._plan.run, self._plan.key.uid)
        except PASSING_ERRORS:
            raise
        except Exception:
            # The publisher keeps trying, and the run must be able to end.
            _log.exception("Could not update the metrics of %s", self._plan.run)

    async def cancel(self) -> None:
        await cancel_all(self._tasks)
        for replica in self._plan.replicas:
            self._unarchived.pop(Source(*self._plan.key, replica.name), None)

    async def _follow(self, replica: str, rank: int) -> None:
        source = Source(*self._plan.key, replica)
        for delay in backoff_delays():
            try:
                progress = await self._logs.progress(source)
                writer = LogWriter(
                    self._logs,
                    self._recorder,
                    self._plan.run,
                    source,
                    rank,
                    progress,
                    self._cap,
                    self._secrets,
                )
                await self._copy(replica, writer)
                return
            except BackendUnavailable:
                pass
            except Exception:
                _log.exception("Archiving %s of %s failed; trying again", replica, self._plan.run)
            self.reset_silence()
            await asyncio.sleep(delay)

    async def _copy(self, replica: str, writer: LogWriter) -> None:
        reads = self._backend.read_logs(self._plan, replica, writer.progress.position)
        time_ns = time.time_ns()
        async with contextlib.aclosing(reads):
            while True:
                # A task, since a timeout round the generator itself would end it.
                coming = asyncio.ensure_future(anext(reads, None))
                try:
                    if writer.is_holding_back:
                        await asyncio.wait([coming], timeout=_SHOW_UNFINISHED_AFTER)
                        if not coming.done():
                            await writer.show_unfinished(time_ns)
                    read = await coming
                finally:
                    if not coming.done():
                        await cancel_all([coming])
                if read is None:
                    await writer.end(time_ns)
                    return
                time_ns = self._unarchived[writer.source] = read.time_ns
                if len(read.data) >= _SMALL_READ_BYTES:
                    await self._turns.take()
                if await writer.write(read):
                    self.reset_silence()
                del self._unarchived[writer.source]
                if len(read.data) < _SMALL_READ_BYTES and abs(time.time_ns() - time_ns) < 2e8:
                    await asyncio.sleep(_GATHER_SECONDS)
