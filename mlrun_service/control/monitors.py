"""Raises monitored events from runs' points and silences, off the path of the writes."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.attempts import current_attempt, is_closed, seconds
from mlrun_service.runs.diagnosis import events
from mlrun_service.runs.diagnosis.episodes import Episodes
from mlrun_service.runs.errors import NotFound
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.series.points import Written
from mlrun_service.store.logs import LogStore, Selection
from mlrun_service.store.monitored_events import MonitoredEventStore
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import wait_and_clear

_log = logging.getLogger(__name__)

_RUNS_REMEMBERED = 4096
_RECHECK_STALLS_EVERY = 2.0


class Monitors:
    """Listeners only queue their news; `settle` works through it in order."""

    def __init__(self, runs: RunStore, logs: LogStore, store: MonitoredEventStore) -> None:
        self._runs = runs
        self._logs = logs
        self._store = store
        self._episodes: OrderedDict[str, Episodes] = OrderedDict()
        self._unsaved: dict[str, Episodes] = {}
        self._queue: deque[Callable[[], Awaitable[None]]] = deque()
        self._queued = asyncio.Event()
        self._settling = asyncio.Lock()
        # The uids of runs whose status says STALLED, and of those that may have an open stall.
        self._said_stalled: set[str] = set()
        self._maybe_recovered: dict[str, RunName] = {}

    def on_points(self, name: RunName, uid: str, batch: Sequence[Written]) -> None:
        self._enqueue(partial(self._hear, name, uid, batch, time.time()))

    def on_run(self, run: Run) -> None:
        uid = run.uid
        if run.status.reason == "STALLED" and not is_closed(attempt := current_attempt(run)):
            if uid not in self._said_stalled:
                self._said_stalled.add(uid)
                event = events.stall(attempt.number, seconds(attempt.start_time))
                self._enqueue(partial(self._stalled, RunName.parse(run.name), uid, event))
        elif uid in self._said_stalled:
            self._said_stalled.remove(uid)
            self._suspect_recovery(run)
        if uid in self._episodes and is_finished(run):
            self._enqueue(partial(self._drop, uid))

    async def start(self) -> None:
        """Hear of runs, and take up the stalls that an earlier service left open."""
        starting = True

        def listen(run: Run) -> None:
            if starting and run.status.attempts and run.run_phase == Run.ACTIVE:
                self._suspect_recovery(run)
            self.on_run(run)

        await self._runs.follow(listen)
        starting = False

    async def watch(self) -> None:
        while True:
            unresolved = self._maybe_recovered or self._unsaved
            await wait_and_clear(self._queued, _RECHECK_STALLS_EVERY if unresolved else None)
            await self.settle()

    async def settle(self) -> None:
        """Store every event that follows from what has been heard so far."""
        async with self._settling:
            self._queue += [partial(self._look_for_recovery, uid) for uid in self._maybe_recovered]
            for _ in range(len(self._queue)):
                try:
                    with contextlib.suppress(NotFound):  # expunged
                        await self._queue.popleft()()
                except Exception:
                    _log.exception("A monitor failed")
            if self._unsaved:
                await asyncio.gather(*map(self._save, list(self._unsaved)))

    async def forget(self, uid: str) -> None:
        async with self._settling:
            for held in (self._episodes, self._unsaved, self._maybe_recovered):
                held.pop(uid, None)
            await self._store.forget(uid)

    def _enqueue(self, job: Callable[[], Awaitable[None]]) -> None:
        self._queue.append(job)
        self._queued.set()

    def _suspect_recovery(self, run: Run) -> None:
        self._maybe_recovered[run.uid] = RunName.parse(run.name)
        self._queued.set()

    async def _of(self, name: RunName, uid: str) -> Episodes:
        if episodes := self._episodes.get(uid) or self._unsaved.get(uid):
            self._episodes[uid] = episodes
            self._episodes.move_to_end(uid)
            return episodes
        await self._runs.get(name, uid)
        episodes = self._episodes[uid] = Episodes(await self._store.read(uid))
        if len(self._episodes) > _RUNS_REMEMBERED:
            self._episodes.popitem(last=False)
        return episodes

    async def _drop(self, uid: str) -> None:
        self._episodes.pop(uid, None)

    async def _hear(self, name: RunName, uid: str, batch: Sequence[Written], now: float) -> None:
        episodes = await self._of(name, uid)
        episodes.hear(batch, now)
        if episodes.unsaved:
            self._unsaved[uid] = episodes

    async def _stalled(self, name: RunName, uid: str, event: MonitoredEvent) -> None:
        episodes = await self._of(name, uid)
        if episodes.lasting(MonitoredEvent.STALL, event.attempt):
            return
        head = await self._logs.latest_id(uid)
        last = await self._logs.read(Selection(uid, event.attempt), 0, head, backward=True, count=1)
        printed = last[0].time_ns / 1e9 if last else 0.0
        since = max(seconds(event.start_time), printed, episodes.heard_time)
        event.start_time.FromMicroseconds(round(since * 1e6))
        episodes.begin(event, last_chunk=head, noticed=time.time())
        self._unsaved[uid] = episodes

    async def _look_for_recovery(self, uid: str) -> None:
        """Only output ends a stall: a restarted service clears the status of a run still silent."""
        if not (name := self._maybe_recovered.pop(uid, None)):
            return
        run = await self._runs.get(name, uid)
        attempt = current_attempt(run)
        if attempt.outcome:
            return  # The stall ends with the attempt.
        episodes = await self._of(name, uid)
        if not (stall := episodes.lasting(MonitoredEvent.STALL, attempt.number)):
            return
        head = await self._logs.latest_id(uid)
        if since := await self._logs.read(Selection(uid), stall.notes["last_chunk"], head, count=1):
            episodes.end(stall, since[0].time_ns / 1e9)
        elif episodes.heard_time > stall.notes["noticed"]:
            episodes.end(stall, episodes.heard_time)
        else:
            if uid not in self._said_stalled:
                self._maybe_recovered[uid] = name
            return
        self._unsaved[uid] = episodes

    async def _save(self, uid: str) -> None:
        episodes = self._unsaved[uid]
        try:
            await self._store.put(uid, episodes.unsaved.values())
        except Exception:
            _log.exception("Could not store the monitored events of run uid %s; trying again", uid)
        else:
            episodes.unsaved.clear()
            del self._unsaved[uid]
